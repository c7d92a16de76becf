"""One model on its devices, trained an epoch at a time."""

import dataclasses
import time
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from app.layers.looks.scout import scout_of
from app.recipes import Recipe, Schedule
from app.recipes.networks import Robust
from app.training.building import working_copy
from app.training.cluster import Cluster
from app.training.devices import Execution
from app.training.pretraining import pretrained_scout
from app.training.schedules import learning_rates, momentum
from app.training.step import TrainingStep
from app.training.validation import validator
from app.training.variables import copy_values, restore, values_of
from pipelines.errors import UserError
from pipelines.progress import track
from pipelines.records.batches import TrainingBatches
from pipelines.records.prepared import PreparedData

# Python sees progress and Ctrl-C only between calls of the compiled loop.
_SECONDS_PER_CALL = 0.5


def balanced_weights(class_counts: Sequence[int]) -> np.ndarray:
    """Weights under which every class adds equally to the loss. The mean image weighs 1."""
    counts = np.asarray(class_counts)
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))


def class_weights(schedule: Schedule, data: PreparedData) -> np.ndarray | None:
    return balanced_weights(data.train.class_counts) if schedule.class_weights else None


def checked_batch_size(recipe: Recipe, data: PreparedData, cluster: Cluster) -> int:
    """The global batch: the recipe's, or all the images if there are fewer."""
    size = min(recipe.schedule.batch_size, data.train.count)
    if size < cluster.replicas:
        raise UserError(
            f"A batch of {size} cannot be shared among {cluster.replicas} devices. "
            "Raise --batch-size, or use fewer devices."
        )
    recipe.check_batch_size(cluster.replicas)
    return size


def epoch_logs(totals: np.ndarray, steps: int, batch_size: int, seconds: float) -> dict[str, float]:
    """From the sums of the steps' losses and accuracies."""
    return {
        "loss": float(totals[0] / steps),
        "accuracy": float(totals[1] / steps),
        "seconds": seconds,
        "images_per_second": steps * batch_size / seconds,
    }


class Trainer:
    """Trains `model`, which stays a plain float32 model that anyone can save or evaluate.

    Mixed precision and replicas need a network built for them. Then a second copy takes the
    steps, and `model` receives its weights after each epoch.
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
        batch_size = checked_batch_size(recipe, data, cluster)
        self._schedule = dataclasses.replace(recipe.schedule, batch_size=batch_size)
        self._model = self._working = model
        self._recipe, self._data, self._seed = recipe, data, seed
        self._cluster = cluster
        self._steps_per_call = 1
        self.validate = validator(model, data.validation, recipe.schedule.batch_size)
        with cluster.strategy.scope():
            if execution.precision != "float32" or cluster.replicas > 1:
                self._working = working_copy(model, recipe, data, seed, execution.policy)
            self._step = TrainingStep(
                self._working,
                self._schedule,
                xla=execution.xla,
                class_weights=class_weights(self._schedule, data),
            )
        self._batches = TrainingBatches(
            data.train,
            batch_size,
            data.shape[:2],
            seed,
            recipe.augmentation,
            fields=self._step.fields,
        )
        # Compile now, by taking no steps, so that the first epoch's speed is that of its steps.
        batches = iter(self._batches.epoch(0, cluster.worker, cluster.workers))
        totals = tf.zeros(2, tf.float64)
        self._take_steps = self._step.many.get_concrete_function(
            batches, tf.TensorSpec([None]), totals
        )
        self._take_steps(batches, tf.zeros(0), totals)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Train on every batch of an epoch, counted from 0, or until the loss is not finite."""
        steps, batch_size = self._batches.steps_per_epoch, self._schedule.batch_size
        rates = learning_rates(self._schedule, epoch, steps)
        self._step.set_momentum(momentum(self._schedule, epoch))
        totals = tf.zeros(2, tf.float64)
        pretraining = self._pretrain_scout() if epoch == 0 else 0.0
        started = time.perf_counter()
        batches = iter(self._batches.epoch(epoch, self._cluster.worker, self._cluster.workers))
        title = f"Epoch {epoch + 1}/{self._recipe.total_epochs}"
        with track(title, steps * batch_size) as advance:
            while len(rates) and np.isfinite(totals[0]):
                now, rates = np.split(rates, [self._steps_per_call])
                called = time.perf_counter()
                totals = self._take_steps(batches, tf.constant(now), totals)
                totals.numpy()  # a GPU finishes its work before it is timed
                fitting = int(_SECONDS_PER_CALL * len(now) / (time.perf_counter() - called))
                # Workers pair up their exchanges by loop iteration, so their loops must match.
                self._steps_per_call = self._cluster.agree(max(fitting, 1))
                advance(len(now) * batch_size)
        seconds = time.perf_counter() - started
        self._publish()
        logs = epoch_logs(totals.numpy(), steps, batch_size, seconds)
        return logs | {"seconds": seconds + pretraining, "pretraining": pretraining}

    def state(self) -> list[np.ndarray]:
        return values_of(self._step.variables)

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        restore(self._step.variables, state)
        self._publish()

    def _pretrain_scout(self) -> float:
        """Train it alone if the epochs are too short for it, and return the seconds spent."""
        started = time.perf_counter()
        network, scout = self._recipe.network, scout_of(self._working)
        if not (isinstance(network, Robust) and network.scout_images and scout):
            return 0.0
        in_epoch = self._batches.steps_per_epoch * self._schedule.batch_size
        if (lacking := network.scout_images - self._schedule.epochs * in_epoch) > 0:
            values = pretrained_scout(
                scout, self._data, self._recipe.augmentation, lacking, self._seed
            )
            # GPUs round differently, and every worker must start from the same weights.
            agreed = self._cluster.agree([value.tolist() for value in values])
            restore(scout.variables, [np.array(value, np.float32) for value in agreed])
        return time.perf_counter() - started

    def _publish(self) -> None:
        if self._working is not self._model:
            copy_values(self._working.variables, self._model.variables)
