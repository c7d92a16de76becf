"""Training the layers after a frozen backbone, on its stored features."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

from app.layers.looks.first_look import first_look_of
from app.layers.looks.second_look import second_look_of
from app.models.heads import head_of
from app.recipes import Recipe
from app.recipes.networks import Pretrained, trunk_of
from app.training.cluster import Cluster
from app.training.devices import Execution
from app.training.schedules import learning_rates, momentum
from app.training.step import TrainingStep, summed_scores
from app.training.stored_features import BATCH, FeatureFile, FeatureStore, as_batch
from app.training.trainer import checked_batch_size, class_weights, epoch_logs
from app.training.variables import copy_values, restore, values_of
from pipelines.examples import Batch
from pipelines.records.prepared import PreparedData
from pipelines.views.originals import originals
from pipelines.views.protocols import View

_VIEWS_IN_ALL, _FEWEST_VIEWS, _MOST_VIEWS = 15_000, 2, 4
_TURNS = 3
"""Second looks begin after one in so many epochs, and then take one in so many of the turns."""
_CLOSEST = 2.5
"""The most that training enlarges the window, where a class map aims it."""


class HeadTrainer:
    """Trains `model` as `Trainer` does, but on one device. An epoch has one view of each image.

    Without boxes, no stored view need show the object from close by. So once the scout has found
    the objects, a second look is cut from each original, up to a close-up, and joins its views.
    """

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        data: PreparedData,
        seed: int,
        execution: Execution,
        cluster: Cluster,
    ) -> None:
        trunk, count = trunk_of(recipe.network), data.train.count
        assert isinstance(trunk, Pretrained)
        self._model, self._data, self._seed = model, data, seed
        self._schedule = replace(
            recipe.schedule, batch_size=checked_batch_size(recipe, data, cluster)
        )
        self._store = FeatureStore(model, recipe, data, execution)
        views = np.clip(math.ceil(_VIEWS_IN_ALL / count), _FEWEST_VIEWS, _MOST_VIEWS)
        self._view_count = min(trunk.views or int(views), max(self._schedule.epochs, _FEWEST_VIEWS))
        keras.utils.set_random_seed(seed)
        self._head = head_of(model, execution.policy)
        copy_values(self._head.originals, self._head.model.variables)
        weights = class_weights(self._schedule, data)
        self._step = TrainingStep(self._head.model, self._schedule, class_weights=weights)
        self._second_look = None if data.in_scenes else second_look_of(model)
        self._boxes = tf.Variable(tf.zeros((count if self._second_look else 0, 4)))
        """Where the second looks were aimed, from which a resumed run cuts the same ones."""

    def train_epoch(self, epoch: int) -> dict[str, float]:
        began, size, count = time.perf_counter(), self._schedule.batch_size, self._data.train.count
        turns = np.random.default_rng(self._seed).integers(2**16, size=count) + epoch
        files, views = self._views, turns % self._view_count
        first_closer = math.ceil(self._schedule.epochs / _TURNS)
        if self._second_look and epoch >= first_closer:
            if not np.any(self._boxes):  # not aimed yet
                self._boxes.assign(self._scouted())
            files = [*files, self._second_looks]
            others = (turns - turns // _TURNS) % self._view_count
            views = np.where(turns % _TURNS, others, self._view_count)

        started, steps = time.perf_counter(), count // size
        order = np.random.default_rng([self._seed, epoch]).permutation(count)[: steps * size]
        rates, totals = learning_rates(self._schedule, epoch, steps), np.zeros(2)
        self._step.set_momentum(momentum(self._schedule, epoch))
        rows = np.empty(size, files[0].row)
        for images, rate in zip(order.reshape(steps, size), rates, strict=True):
            for at, image in enumerate(images):
                files[views[image]].read_into(rows[at : at + 1], image)
            totals += self._step.one(_tensors(as_batch(rows)), tf.constant(rate)).numpy()
        copy_values(self._head.model.variables, self._head.originals)
        logs = epoch_logs(totals, steps, size, time.perf_counter() - started)
        return logs | {"seconds": time.perf_counter() - began, "pretraining": started - began}

    def validate(self) -> dict[str, float]:
        """By the first look alone: a second would run the backbone again."""
        count = self._data.validation.count
        batches = self._validation.batches(count, self._schedule.batch_size)
        scores = [self._scores(tf.constant(batch["image"]), batch["label"]) for batch in batches]
        loss, accuracy = np.sum(scores, axis=0) / count
        return {"val_loss": float(loss), "val_accuracy": float(accuracy)}

    def state(self) -> list[np.ndarray]:
        return values_of([*self._step.variables, self._boxes])

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        restore([*self._step.variables, self._boxes], state)
        copy_values(self._head.model.variables, self._head.originals)

    @tf.function(autograph=False, reduce_retracing=True)
    def _scores(self, features: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits, *_ = keras.tree.flatten(self._head.model(features, training=False))
        return summed_scores(logits, labels)

    @cached_property
    def _views(self) -> list[FeatureFile]:
        count, records = self._view_count, self._data.train
        return [
            self._store.view(records, n, f"Features, view {n + 1}/{count}") for n in range(count)
        ]

    @cached_property
    def _validation(self) -> FeatureFile:
        return self._store.view(self._data.validation, 0, "Features for validation")

    def _scouted(self) -> tf.Tensor:
        """The box in each training image as it is."""
        assert self._second_look
        scouted = tf.function(self._second_look.scouted, autograph=False, reduce_retracing=True)
        batches = self._views[0].batches(self._data.train.count, self._schedule.batch_size)
        return tf.concat([scouted(tf.cast(each["image"], "float32"))[1] for each in batches], 0)

    @cached_property
    def _second_looks(self) -> FeatureFile:
        count = self._data.train.count
        return self._store.for_this_run(self._closer_batches(), count, "Features of second looks")

    def _closer_batches(self) -> Iterator[Batch]:
        data, rows = self._data, self._data.shuffled_train
        first, second = first_look_of(self._model), self._second_look
        assert first
        assert second
        signature = [
            tf.TensorSpec(self._model.input_shape, tf.uint8),
            *map(tf.TensorSpec, [(1, 4), ()]),
        ]

        @tf.function(input_signature=signature, autograph=False)
        def closer(photo: tf.Tensor, box: tf.Tensor, zoom: tf.Tensor) -> tf.Tensor:
            return second.view(photo, first(photo)[1], box, zoom, second.flip)

        photos = originals(
            data.source, rows, np.ones(len(rows), bool), data.shape, data.fit, [View()]
        )
        closest = _CLOSEST if second.pooling.classes else 1.0
        zooms = closest ** np.random.default_rng(self._seed).random(len(rows), np.float32)
        aims = zip(photos, self._boxes.numpy()[:, None], zooms, strict=True)
        looks = (closer(photo[None], box, zoom) for (photo,), box, zoom in aims)
        for start in range(0, len(rows), BATCH):
            labels = rows["label"].to_numpy()[start : start + BATCH]
            yield {"image": tf.concat([*islice(looks, BATCH)], axis=0), "label": labels}


def _tensors(batch: Batch) -> Batch:
    return {name: tf.constant(values) for name, values in batch.items()}
