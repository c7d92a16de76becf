"""Gradients on whichever back end Keras is running."""

import keras
import numpy as np
from keras import ops


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def assert_close(actual, expected, tolerance=2e-5):
    """Within a share of the largest expected value, since sums cancel."""
    actual = ops.convert_to_numpy(ops.cast(actual, "float32"))
    expected = ops.convert_to_numpy(expected) if ops.is_tensor(expected) else expected
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def gradients(function, arrays, upstream):
    """The gradient of sum(function(*arrays) * upstream) for each array."""
    tensors = [ops.convert_to_tensor(array) for array in arrays]

    def total(*tensors):
        return ops.sum(ops.cast(function(*tensors), "float32") * ops.convert_to_tensor(upstream))

    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(jax.grad(total, range(len(tensors))))(*tensors)
    if keras.backend.backend() == "torch":
        import torch

        value = total(*[t.requires_grad_() for t in tensors])
        return torch.autograd.grad(value, tensors, materialize_grads=True)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        value = total(*tensors)
    return tape.gradient(value, tensors, unconnected_gradients="zero")


def layer_gradients(layer, images, upstream):
    """For the images, then each weight. A list of outputs is joined along the channels."""

    def outputs(images, *weights):
        if keras.backend.backend() == "torch":  # its stateless scope copies the weights
            return _joined(layer(images))
        return _joined(layer.stateless_call(weights, layer.non_trainable_variables, images)[0])

    is_torch = keras.backend.backend() == "torch"
    weights = [w.value if is_torch else w.numpy() for w in layer.trainable_weights]
    return gradients(outputs, [images, *weights], upstream)


def randomize(layer, seed=0):
    """Give every weight a value, the biases too."""
    for number, weight in enumerate(layer.weights):
        values = 0.2 * noise(seed + number, *weight.shape)
        weight.assign(np.exp(values) if weight.name == "moving_variance" else values)
    return layer.get_weights()


def _joined(outputs):
    return ops.concatenate(keras.tree.flatten(outputs), axis=-1)
