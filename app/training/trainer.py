"""One model on its devices, trained an epoch at a time."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from app.models import Task, build_model
from app.recipes import Recipe
from app.training.cluster import Cluster
from app.training.devices import Execution
from app.training.errors import out_of_memory_explained
from app.training.schedules import learning_rates
from app.training.step import TrainingStep
from pipelines.batches import TrainingBatches
from pipelines.errors import UserError
from pipelines.prepared import PreparedData
from pipelines.progress import track

# Python sees progress and Ctrl-C only between calls of the compiled loop.
_SECONDS_PER_CALL = 0.5


def new_model(recipe: Recipe, data: PreparedData, seed: int = 0) -> keras.Model:
    """The recipe's untrained network, in float32 and on one device."""
    return _build(recipe, data, seed, "float32")


def balanced_weights(class_counts: Sequence[int]) -> np.ndarray:
    """Weights under which every class adds equally to the loss. The mean image weighs 1."""
    counts = np.asarray(class_counts)
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))


def batch_size_for(recipe: Recipe, data: PreparedData, cluster: Cluster) -> int:
    """The global batch: the recipe's, or all the images if there are fewer."""
    size = min(recipe.schedule.batch_size, data.train.count)
    if size < cluster.replicas:
        raise UserError(
            f"A batch of {size} cannot be shared among {cluster.replicas} devices. "
            "Raise --batch-size, or use fewer devices."
        )
    recipe.check_batch_size(cluster.replicas)
    return size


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
        batch_size = batch_size_for(recipe, data, cluster)
        self._schedule = dataclasses.replace(recipe.schedule, batch_size=batch_size)
        self._batches = TrainingBatches(
            data.train, batch_size, data.shape[:2], seed, recipe.augmentation
        )
        self._model = self._working = model
        self._cluster = cluster
        self._steps_per_call = 1
        weights = balanced_weights(data.train.class_counts)
        with cluster.strategy.scope():
            if execution.precision != "float32" or cluster.replicas > 1:
                self._working = _build(recipe, data, seed, execution.policy)
                _assign(self._working.variables, _values(model.variables))
            self._step = TrainingStep(
                self._working,
                self._schedule,
                xla=execution.xla,
                class_weights=weights if self._schedule.class_weights else None,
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
        totals = tf.zeros(2, tf.float64)
        started = time.perf_counter()
        batches = iter(self._batches.epoch(epoch, self._cluster.worker, self._cluster.workers))
        title = f"Epoch {epoch + 1}/{self._schedule.epochs}"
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
        return {
            "loss": float(totals[0] / steps),
            "accuracy": float(totals[1] / steps),
            "seconds": seconds,
            "images_per_second": steps * batch_size / seconds,
        }

    def state(self) -> list[np.ndarray]:
        return _values(self._step.variables)

    def restore(self, state: Sequence[np.ndarray]) -> None:
        variables = self._step.variables
        if [value.shape for value in state] != [tuple(each.shape) for each in variables]:
            raise UserError(
                "The checkpoint does not fit this network, optimizer and precision. Resume with "
                "the settings and the version of scaleproof that began the run, or start anew."
            )
        _assign(variables, state)
        self._publish()

    def _publish(self) -> None:
        if self._working is not self._model:
            _assign(self._model.variables, _values(self._working.variables))


def _build(recipe: Recipe, data: PreparedData, seed: int, policy: str) -> keras.Model:
    task = Task(data.shape, len(data.class_names), *data.statistics())
    keras.utils.set_random_seed(seed)
    with _dtype_policy(policy), out_of_memory_explained():
        return build_model(recipe.network, task)


@contextmanager
def _dtype_policy(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _values(variables: Sequence[keras.Variable | tf.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def _assign(
    variables: Sequence[keras.Variable | tf.Variable], values: Sequence[np.ndarray]
) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
