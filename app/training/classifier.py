"""Training only the last layer, on features that are computed once."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from app.models import features_of
from app.recipes import Recipe
from app.recipes.incremental import Refitting
from app.training.building import working_copy
from app.training.devices import Execution
from app.training.schedules import learning_rates
from app.training.step import TrainingStep, summed_scores
from app.training.trainer import class_weights, epoch_logs
from app.training.variables import copy_values, restore, values_of
from pipelines.progress import track
from pipelines.records.batches import ordered_batches
from pipelines.records.cache import scratch_file
from pipelines.records.prepared import PreparedData

_Examples = tuple[np.ndarray, np.ndarray]
"""Features (n, length) and labels (n,)."""


class ClassifierTrainer:
    """Trains `model`'s `logits` layer in the epochs after the schedule's, on one device.

    The images are not augmented, since each is seen by the filters only once.
    """

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        data: PreparedData,
        seed: int,
        execution: Execution,
    ) -> None:
        settings = recipe.incremental
        assert isinstance(settings, Refitting)
        self._model, self._recipe, self._data = model, recipe, data
        self._seed, self._policy = seed, execution.policy
        self._schedule = replace(
            recipe.schedule,
            epochs=settings.classifier_epochs,
            optimizer=settings.classifier_optimizer,
            momentum_rise=None,
            learning_rate=settings.classifier_learning_rate,
            weight_decay=settings.classifier_weight_decay,
            batch_size=min(recipe.schedule.batch_size, data.train.count),
        )
        self._logits = model.get_layer("logits")
        features = keras.Input(self._logits.input.shape[1:])
        copy = type(self._logits).from_config(self._logits.get_config())
        self._head = keras.Model(features, copy(features))
        copy_values(self._logits.variables, self._head.variables)
        weights = class_weights(self._schedule, data)
        self._step = TrainingStep(self._head, self._schedule, class_weights=weights)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        started = time.perf_counter()  # the first epoch also pays for the features
        features, labels = self._training
        size = self._schedule.batch_size
        steps = len(labels) // size
        order = np.random.default_rng([self._seed, epoch]).permutation(len(labels))
        rates = learning_rates(self._schedule, epoch - self._recipe.schedule.epochs, steps)
        totals = np.zeros(2)
        for rows, rate in zip(order[: steps * size].reshape(steps, size), rates, strict=True):
            batch = {"image": tf.constant(features[rows]), "label": tf.constant(labels[rows])}
            totals += self._step.one(batch, tf.constant(rate))
        seconds = time.perf_counter() - started
        copy_values(self._head.variables, self._logits.variables)
        return epoch_logs(np.asarray(totals), steps, size, seconds)

    def validate(self) -> dict[str, float]:
        features, labels = self._validation
        size = self._schedule.batch_size
        batches = (slice(start, start + size) for start in range(0, len(labels), size))
        scores = [summed_scores(self._head(features[rows]), labels[rows]) for rows in batches]
        loss, accuracy = np.sum(scores, axis=0) / len(labels)
        return {"val_loss": float(loss), "val_accuracy": float(accuracy)}

    def state(self) -> list[np.ndarray]:
        return values_of([*self._model.variables, *self._step.variables])

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        restore([*self._model.variables, *self._step.variables], state)

    @cached_property
    def _training(self) -> _Examples:
        working = working_copy(self._model, self._recipe, self._data, self._seed, self._policy)
        batches = self._data.fitted_train(self._schedule.batch_size)
        return _stored_features(working, batches, self._data.train.count)

    @cached_property
    def _validation(self) -> _Examples:
        records = self._data.validation
        batches = ordered_batches(records, self._schedule.batch_size)
        return _stored_features(self._model, batches, records.count)


def _stored_features(model: keras.Model, batches: tf.data.Dataset, count: int) -> _Examples:
    """What the classifier sees of each image, mapped from a nameless file to spare the memory."""
    trunk = features_of(model)

    @tf.function(input_signature=[tf.TensorSpec(model.input_shape, tf.uint8)], autograph=False)
    def forward(images: tf.Tensor) -> tf.Tensor:
        return trunk(tf.cast(images, tf.float32), training=False)

    labels = []
    with (
        scratch_file() as file,
        track("Computing features", count) as advance,
    ):
        for batch in batches:
            features = forward(batch["image"]).numpy()
            file.write(features.tobytes())
            labels.append(batch["label"].numpy())
            advance(len(features))
        file.flush()
        stored = np.memmap(file, features.dtype, "r", shape=(count, features.shape[1]))
    return np.asarray(stored), np.concatenate(labels)
