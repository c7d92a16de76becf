"""Running an epoch's steps in the compiled loop."""

import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from app.recipes import Schedule
from app.training.cluster import Cluster
from app.training.schedules import learning_rates, momentum
from app.training.step import TrainingStep
from scaleproof.progress import track

# Python sees progress and Ctrl-C only between calls of the compiled loop.
_SECONDS_PER_CALL = 0.5


class EpochRunner:
    def __init__(self, step: TrainingStep, schedule: Schedule, cluster: Cluster) -> None:
        self._step, self._schedule, self._cluster = step, schedule, cluster
        self._steps_per_call = 1

    def run(
        self, inputs: Callable[[], tf.data.Dataset], epoch: int, steps: int, title: str
    ) -> dict[str, float]:
        """Train on every batch of an epoch, counted from 0, or until the loss is not finite."""
        size, rates = self._schedule.batch_size, learning_rates(self._schedule, epoch, steps)
        self._step.set_momentum(momentum(self._schedule, epoch))
        began, totals = time.perf_counter(), tf.zeros(2, tf.float64)
        dataset = inputs()
        preparation = time.perf_counter() - began
        # Compile by taking no steps, so that the epoch's speed is that of its steps.
        batches = iter(dataset)
        take_steps = self._step.many.get_concrete_function(batches, tf.TensorSpec([None]), totals)
        take_steps(batches, tf.zeros(0), totals)
        started = time.perf_counter()
        with track(title, steps * size) as advance:
            while len(rates) and np.isfinite(totals[0]):
                now, rates = np.split(rates, [self._steps_per_call])
                called = time.perf_counter()
                totals = take_steps(batches, tf.constant(now), totals)
                totals.numpy()  # a GPU finishes its work before it is timed
                fitting = int(_SECONDS_PER_CALL * len(now) / (time.perf_counter() - called))
                # Workers pair up their exchanges by loop iteration, so their loops must match.
                self._steps_per_call = self._cluster.agree(max(fitting, 1))
                advance(len(now) * size)
        seconds = time.perf_counter() - started
        loss, accuracy = (totals.numpy() / steps).tolist()
        return {
            "loss": loss,
            "accuracy": accuracy,
            "seconds": seconds + preparation,
            "images_per_second": steps * size / seconds,
            "preparation": started - began,
        }
