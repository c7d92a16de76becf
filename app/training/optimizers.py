"""AdamW, Muon, SGD and loss scaling on TensorFlow's fused update kernels.

Keras's optimizers emit a dozen small operations for each weight, which shows in a small network's
step. Here a weight takes one fused update, and its decay. Under `tf.distribute`, every replica
applies the same summed gradients to its own copy.
"""

from collections.abc import Callable, Mapping, Sequence

import keras
import tensorflow as tf

from app.recipes import Schedule

Gradients = Sequence[tf.Tensor]
Rates = Sequence[tf.Tensor]
"""One for each weight."""


def _state(initial: tf.Tensor | float) -> tf.Variable:
    return tf.Variable(initial, trainable=False)


class AdamW:
    """Adam with decoupled decay (Loshchilov and Hutter 2019), which skips biases and norms."""

    BETA_2, EPSILON = 0.999, 1e-7

    def __init__(self, weights: Sequence[keras.Variable], schedule: Schedule) -> None:
        self._weights = weights
        self._beta_1 = schedule.momentum
        self._decay = schedule.weight_decay
        self._updates = _state(0.0)
        self._means = [_state(tf.zeros(weight.shape)) for weight in weights]
        self._squares = [_state(tf.zeros(weight.shape)) for weight in weights]
        self.variables = [self._updates, *self._means, *self._squares]

    def apply(self, gradients: Gradients, rates: Rates) -> None:
        self._updates.assign_add(1.0)
        shared = {
            "beta1_power": tf.pow(self._beta_1, self._updates),
            "beta2_power": tf.pow(self.BETA_2, self._updates),
            "beta1": tf.constant(self._beta_1, tf.float32),
            "beta2": tf.constant(self.BETA_2),
            "epsilon": tf.constant(self.EPSILON),
        }
        slots = zip(self._weights, gradients, rates, self._means, self._squares, strict=True)
        for weight, gradient, rate, mean, square in slots:
            if self._decay and weight.ndim > 1:
                weight.value.assign(weight.value * (1 - rate * self._decay))
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=mean.handle, v=square.handle, grad=gradient, lr=rate, **shared
            )


class Muon:
    """Steps each convolution along its orthogonalised momentum (Jordan et al. 2024).

    The step has the size of AdamW's (Liu et al. 2025), so one rate and one decay serve both.
    AdamW trains every other weight. Keras's `Muon` orthogonalises only matrices, and
    hands convolutions to AdamW.
    """

    TYPICAL_ADAM_STEP = 0.2

    def __init__(
        self,
        weights: Sequence[keras.Variable],
        schedule: Schedule,
        groups: Mapping[int, tuple[int, int]] | None = None,
    ) -> None:
        """`groups` is from `filter_groups`: each group is orthogonalised on its own."""
        self._weights = weights
        self._momentum = schedule.momentum
        self._decay = schedule.weight_decay
        self._groups = groups or {}
        self._momenta = {
            index: _state(tf.zeros(weight.shape))
            for index, weight in enumerate(weights)
            if weight.ndim == 4 and weight.shape[-1] > 1
        }
        self._others = [index for index in range(len(weights)) if index not in self._momenta]
        self._adamw = AdamW([weights[index] for index in self._others], schedule)
        self.variables = [*self._adamw.variables, *self._momenta.values()]

    def apply(self, gradients: Gradients, rates: Rates) -> None:
        self._adamw.apply(*([each[index] for index in self._others] for each in (gradients, rates)))
        for index, buffer in self._momenta.items():
            weight, gradient, rate = self._weights[index].value, gradients[index], rates[index]
            nesterov = gradient + self._momentum * buffer.assign(gradient + self._momentum * buffer)
            if groups := self._groups.get(id(self._weights[index])):
                matrix = tf.transpose(tf.reshape(nesterov, (-1, *groups)), (1, 0, 2))
                direction = tf.transpose(orthogonalised(matrix), (1, 0, 2))
            else:
                direction = orthogonalised(matrix := tf.reshape(nesterov, (-1, weight.shape[-1])))
            size = rate * self.TYPICAL_ADAM_STEP * max(matrix.shape[-2:]) ** 0.5
            step = tf.reshape(direction, weight.shape) * size
            weight.assign(weight * (1 - rate * self._decay) - step)


def filter_groups(model: keras.Model) -> dict[int, tuple[int, int]]:
    """By the id of each grouped or depthwise kernel: its groups, and the filters in one."""
    groups = {}
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.DepthwiseConv2D | keras.layers.SeparableConv2D):
            groups[id(layer.weights[0])] = tuple(layer.weights[0].shape[2:])
        elif isinstance(layer, keras.layers.Conv2D) and layer.groups > 1:
            groups[id(layer.weights[0])] = (layer.groups, layer.filters // layer.groups)
    return groups


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """Bring the singular values near 1, with three of Jordan's Newton-Schulz steps."""
    if matrix.shape[-2] < matrix.shape[-1]:
        return tf.linalg.matrix_transpose(orthogonalised(tf.linalg.matrix_transpose(matrix)))
    matrix /= tf.norm(matrix, axis=(-2, -1), keepdims=True) + 1e-12
    for _ in range(3):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix @= 3.4445 * tf.eye(gram.shape[-1]) - 4.7750 * gram + 2.0315 * gram @ gram
    return matrix


class Sgd:
    """PyTorch's SGD: decay joins every gradient before momentum. Keras's bypasses momentum."""

    def __init__(self, weights: Sequence[keras.Variable], schedule: Schedule) -> None:
        self._weights = weights
        self.momentum = _state(float(schedule.momentum))
        """Set from the schedule in each epoch, so checkpoints leave it out."""
        self._decay = schedule.weight_decay
        self.variables = [_state(tf.zeros(weight.shape)) for weight in weights]

    def apply(self, gradients: Gradients, rates: Rates) -> None:
        momentum = self.momentum.read_value()
        slots = zip(self._weights, gradients, rates, self.variables, strict=True)
        for weight, gradient, rate, buffer in slots:
            decayed = gradient + self._decay * weight.value if self._decay else gradient
            tf.raw_ops.ResourceApplyMomentum(
                var=weight.handle, accum=buffer.handle, lr=rate, grad=decayed, momentum=momentum
            )


def optimizer_for(
    model: keras.Model, weights: Sequence[keras.Variable], schedule: Schedule
) -> AdamW | Muon | Sgd:
    if schedule.optimizer == "muon":
        return Muon(weights, schedule, filter_groups(model))
    return (AdamW if schedule.optimizer == "adamw" else Sgd)(weights, schedule)


class LossScale:
    """Keeps float16 gradients from underflowing (Micikevicius et al. 2018).

    A step that overflows is skipped and halves the factor; a long run of good steps doubles it.
    """

    INITIAL, STEPS_TO_GROW = 2.0**15, 2000

    def __init__(self) -> None:
        self.factor = _state(self.INITIAL)
        self._good_steps = _state(0.0)
        self.variables = [self.factor, self._good_steps]

    def apply_if_finite(self, gradients: Gradients, apply: Callable[[Gradients], None]) -> None:
        unscaled = [gradient / self.factor for gradient in gradients]
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in unscaled])
        tf.cond(finite, lambda: apply(unscaled), lambda: None)
        good_steps = tf.where(finite, self._good_steps + 1, 0.0)
        change = tf.where(finite, tf.where(good_steps >= self.STEPS_TO_GROW, 2.0, 1.0), 0.5)
        self.factor.assign(self.factor * change)
        self._good_steps.assign(good_steps % self.STEPS_TO_GROW)
