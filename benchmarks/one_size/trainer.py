"""`app.training`'s step and optimizers in JAX, with the data and a whole epoch on the device."""

import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np

import app
from app.recipes import Schedule
from pipelines.augment.jitter import Draws, jitter
from pipelines.settings import Augmentation

# Importing it would import its package, and so TensorFlow.
learning_rates = runpy.run_path(str(Path(app.__file__).parent / "training" / "schedules.py"))[
    "learning_rates"
]

Arrays = list[jax.Array]
_BETA_2, _EPSILON, _TYPICAL_ADAM_STEP = 0.999, 1e-7, 0.2


class State(NamedTuple):
    weights: Arrays
    others: Arrays
    """The batch statistics and the seeds."""
    means: Arrays
    squares: Arrays
    updates: jax.Array


def first_state(model: keras.Model) -> State:
    weights = [each.numpy() for each in model.trainable_variables]
    others = [each.numpy() for each in model.non_trainable_variables]
    zeros = [np.zeros_like(each) for each in weights]
    return jax.device_put(State(weights, others, zeros, zeros, np.float32(0)))


def scope(model: keras.Model, weights: Arrays, others: Arrays) -> keras.StatelessScope:
    variables = [*model.trainable_variables, *model.non_trainable_variables]
    return keras.StatelessScope(list(zip(variables, [*weights, *others], strict=True)))


class Trainer:
    """Trains any state that fits `model`, so that several seeds share one compilation."""

    def __init__(self, model: keras.Model, schedule: Schedule, moves: Augmentation) -> None:
        if schedule.momentum_rise or schedule.convolution_rate != 1 or schedule.class_weights:
            raise ValueError(f"This trainer lacks a setting of {schedule}.")
        self._model, self._schedule, self._moves = model, schedule, moves
        self._epoch = jax.jit(self._steps)

    def fit(
        self,
        state: State,
        images: jax.Array,
        labels: jax.Array,
        seed: int,
        on_epoch: Callable[[int, float], None] = lambda epoch, loss: None,
    ) -> State:
        size, random = self._schedule.batch_size, np.random.default_rng(seed)
        steps = len(images) // size
        for epoch in range(self._schedule.epochs):
            rows = random.permutation(len(images))[: steps * size].reshape(steps, size)
            seeds = random.integers(2**31, size=steps)
            rates = learning_rates(self._schedule, epoch, steps)
            state, loss = self._epoch(state, images, labels, (rows, seeds, rates))
            if not np.isfinite(loss := float(loss)):
                raise FloatingPointError(f"Training diverged in epoch {epoch + 1}.")
            on_epoch(epoch, loss)
        return state

    def step(
        self, state: State, images: jax.Array, labels: jax.Array, rate: jax.Array
    ) -> tuple[State, jax.Array]:
        """Also returns the classifier's loss."""
        smoothing = self._schedule.label_smoothing

        def objective(weights: Arrays) -> tuple[jax.Array, Any]:
            with scope(self._model, weights, state.others) as values:
                seen = self._model.look(images, training=True)
            classes = seen["logits"].shape[-1]
            targets = jax.nn.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes
            loss = -(targets * jax.nn.log_softmax(seen["logits"])).sum(1).mean()
            others = list(map(values.get_current_value, self._model.non_trainable_variables))
            return loss + jnp.mean(seen.get("locator_loss", 0.0)), (loss, others)

        gradients, (loss, others) = jax.grad(objective, has_aux=True)(state.weights)
        updates = state.updates + 1
        slots = zip(state.weights, gradients, state.means, state.squares, strict=True)
        updated = [_update(self._schedule, rate, updates, *each) for each in slots]
        weights, means, squares = map(list, zip(*updated, strict=True))
        return State(weights, others, means, squares, updates), loss

    def _steps(
        self, state: State, images: jax.Array, labels: jax.Array, plan: Sequence[jax.Array]
    ) -> tuple[State, jax.Array]:
        def one(state: State, planned: Sequence[jax.Array]) -> tuple[State, jax.Array]:
            rows, seed, rate = planned
            return self.step(state, _augmented(images[rows], self._moves, seed), labels[rows], rate)

        state, losses = jax.lax.scan(one, state, plan)
        return state, losses.mean()


def _augmented(images: jax.Array, moves: Augmentation, seed: jax.Array) -> jax.Array:
    pixels = images.astype(jnp.float32)
    if not (moves.mirror or moves.shift or moves.zoom != (1, 1)):
        return pixels
    count, fields = len(pixels), len(Draws._fields)
    draws = jax.random.uniform(jax.random.key(seed), (fields + 1 + pixels.shape[3], count))
    names = ("zoom", "fills", "off_centre", "unzoomed", "shift", "mirror")
    pixels, _ = jitter(
        pixels,
        pixels.shape[1:3],
        Draws(*draws[:fields]),
        255 * draws[fields + 1 :].T,
        0.25 + draws[fields, :2] / 2,
        **{name: getattr(moves, name) for name in names},
    )
    return pixels.clip(0, 255)


def _update(
    schedule: Schedule, rate: jax.Array, updates: jax.Array, *slots: jax.Array
) -> tuple[jax.Array, ...]:
    """The new weight, momentum and second moment, as in `app.training.optimizers`."""
    weight, gradient, mean, square = slots
    beta, decay = schedule.momentum, schedule.weight_decay
    if schedule.optimizer == "sgd":
        mean = beta * mean + gradient + decay * weight
        return weight - rate * mean, mean, square
    if weight.ndim > 1:
        weight *= 1 - rate * decay
    if schedule.optimizer == "muon" and weight.ndim == 4 and weight.shape[-1] > 1:
        mean = beta * mean + gradient
        matrix = (gradient + beta * mean).reshape(-1, weight.shape[-1])
        size = rate * _TYPICAL_ADAM_STEP * max(matrix.shape) ** 0.5
        return weight - size * _orthogonalised(matrix).reshape(weight.shape), mean, square
    mean = beta * mean + (1 - beta) * gradient
    square = _BETA_2 * square + (1 - _BETA_2) * gradient**2
    size = rate * jnp.sqrt(1 - _BETA_2**updates) / (1 - beta**updates)
    return weight - size * mean / (jnp.sqrt(square) + _EPSILON), mean, square


def _orthogonalised(matrix: jax.Array) -> jax.Array:
    if len(matrix) < matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix /= jnp.linalg.norm(matrix) + 1e-12
    for _ in range(3):
        gram = matrix.T @ matrix
        matrix @= 3.4445 * jnp.eye(len(gram)) - 4.7750 * gram + 2.0315 * gram @ gram
    return matrix
