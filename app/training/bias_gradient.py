"""The gradient of a bias, summed in float32.

On a CPU, TensorFlow's `BiasAddGrad` accumulates bfloat16 in bfloat16, so a thousand ones add up to
256. A gradient tape ignores `gradient_override_map`, so the registry's entry is replaced instead.
"""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.python.framework.ops import _gradient_registry


def gradients_of(
    tape: tf.GradientTape,
    target: tf.Tensor,
    variables: Sequence[tf.Variable],
    unconnected: str = "none",
) -> list[tf.Tensor]:
    """`tape.gradient`, with the biases' sums in float32."""
    entry = _gradient_registry._registry["BiasAdd"]
    before, entry["type"] = entry["type"], _gradient
    try:
        return list(tape.gradient(target, variables, unconnected_gradients=unconnected))
    finally:
        entry["type"] = before


def _gradient(operation: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    terms = tf.cast(upstream, tf.float32) if upstream.dtype == tf.bfloat16 else upstream
    sums = tf.raw_ops.BiasAddGrad(out_backprop=terms, data_format=operation.get_attr("data_format"))
    return upstream, tf.cast(sums, upstream.dtype)
