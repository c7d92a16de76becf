"""A plain loop of AdamW, for the small networks that learn from a scan's stored cells."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from app.recipes import Schedule
from app.training.bias_gradient import gradients_of
from app.training.optimizers import AdamW
from app.training.schedules import learning_rates
from scaleproof.progress import track

_LONGEST_GRADIENT = 10.0


def descend(
    weights: Sequence[keras.Variable],
    loss: Callable[..., tf.Tensor],
    batch: Callable[[], Sequence[np.ndarray]],
    schedule: Schedule,
    steps: int,
    title: str,
) -> None:
    """Lower `loss(*batch())`. The schedule has one epoch."""
    optimizer = AdamW(weights, schedule)

    @tf.function(autograph=False)
    def step(rate: tf.Tensor, *arrays: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            value = loss(*arrays)
        gradients = gradients_of(tape, value, [weight.value for weight in weights])
        gradients, _ = tf.clip_by_global_norm(gradients, _LONGEST_GRADIENT)
        optimizer.apply(gradients, [rate] * len(weights))

    with track(title, steps) as advance:
        for rate in learning_rates(schedule, 0, steps):
            step(*map(tf.constant, (rate, *batch())))
            advance(1)
