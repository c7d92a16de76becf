"""Faster forms of a convolution and its frozen batch normalisation, for the traced training step.

The pair is found in TensorFlow's graph, which shows it even inside a block's own `call`. The
convolution is then traced again, and TensorFlow prunes the first. No weight becomes a constant, so
the step stays right when a checkpoint is restored.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras.layers import BatchNormalization


@contextmanager
def fast_frozen_normalization(model: keras.Model, *, xla: bool) -> Iterator[None]:
    """Graphs that are traced in this context use the faster forms. The model stays as it is."""
    frozen = [
        layer
        for layer in model._flatten_layers()
        if type(layer) is BatchNormalization and not layer.trainable and layer.axis in (-1, 3)
    ]
    for layer in frozen:
        vars(layer)["call"] = partial(_normalize, layer, xla)
    try:
        yield
    finally:
        for layer in frozen:
            del vars(layer)["call"]


def _normalize(layer: BatchNormalization, xla: bool, maps: tf.Tensor, **options: Any) -> tf.Tensor:
    biased = _made_by(maps, "BiasAdd")
    convolution = _made_by(biased.inputs[0] if biased else maps, "Conv2D", "DepthwiseConv2dNative")
    if convolution and _is_plain(convolution):
        bias = biased.inputs[1] if biased else tf.zeros(maps.shape[-1], maps.dtype)
        size = maps.shape.num_elements()
        # Scale whichever is smaller, the kernel or the maps.
        if size is None or size >= convolution.inputs[1].shape.num_elements():
            return _folded(convolution, bias, layer)
        if convolution.type == "Conv2D" and maps.dtype == tf.bfloat16 and not xla:
            maps = tf.nn.bias_add(_with_patch_gradient(convolution), bias)
    return BatchNormalization.call(layer, maps, **options)


def _folded(convolution: tf.Operation, bias: tf.Tensor, layer: BatchNormalization) -> tf.Tensor:
    """With only a bias left, oneDNN runs it, a residual sum and ReLU as one kernel."""
    images, kernel = convolution.inputs
    scale = tf.math.rsqrt(layer.moving_variance.value + layer.epsilon)
    scale *= layer.gamma.value if layer.scale else 1.0
    bias = (_in_float32(bias) - layer.moving_mean.value) * scale
    bias += layer.beta.value if layer.center else 0.0
    # A depthwise kernel's last two axes both count its outputs.
    kernel = _in_float32(kernel) * tf.reshape(scale, (-1, kernel.shape[-1]))
    maps = getattr(tf.raw_ops, convolution.type)(
        input=images, filter=tf.cast(kernel, images.dtype), **_layout(convolution)
    )
    return tf.cast(tf.nn.bias_add(maps, tf.cast(bias, maps.dtype)), layer.compute_dtype)


def _with_patch_gradient(convolution: tf.Operation) -> tf.Tensor:
    """On small bfloat16 maps, one product finds the kernel's gradient twice as fast as oneDNN."""
    layout = _layout(convolution)

    @tf.custom_gradient
    def convolve(images: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            patches = tf.transpose(_patches(images, kernel.shape, **layout))
            of_kernel = patches @ tf.reshape(upstream, (-1, kernel.shape[-1]))
            of_images = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=tf.shape(images), filter=kernel, out_backprop=upstream, **layout
            )
            return of_images, tf.reshape(of_kernel, kernel.shape)

        return tf.raw_ops.Conv2D(input=images, filter=kernel, **layout), backward

    return convolve(*convolution.inputs)


def _patches(
    images: tf.Tensor, kernel: tf.TensorShape, strides: list, padding: str, dilations: list
) -> tf.Tensor:
    """A row for each window. Looking pixels up is faster than `extract_patches` on them."""
    _, height, width, channels = images.shape
    numbers = tf.reshape(tf.range(1, height * width + 1), (1, height, width, 1))  # 0 is padding
    windows = tf.image.extract_patches(numbers, [1, *kernel[:2], 1], strides, dilations, padding)
    pixels = tf.pad(tf.reshape(images, (-1, height * width, channels)), [(0, 0), (1, 0), (0, 0)])
    return tf.reshape(tf.gather(pixels, windows, axis=1), (-1, kernel[:3].num_elements()))


def _is_plain(convolution: tf.Operation) -> bool:
    """Channels last, with no groups, and with "same" or "valid" padding."""
    images, kernel = convolution.inputs
    return (
        convolution.get_attr("data_format") == b"NHWC"
        and images.shape[-1] == kernel.shape[2]
        and not convolution.get_attr("explicit_paddings")
    )


def _layout(convolution: tf.Operation) -> dict[str, Any]:
    return {name: convolution.get_attr(name) for name in ("strides", "padding", "dilations")}


def _made_by(tensor: tf.Tensor, *kinds: str) -> tf.Operation | None:
    return tensor.op if tf.is_symbolic_tensor(tensor) and tensor.op.type in kinds else None


def _in_float32(weight: tf.Tensor) -> tf.Tensor:
    """As it was before mixed precision rounded it."""
    cast = _made_by(weight, "Cast")
    return tf.cast(cast.inputs[0] if cast else weight, tf.float32)
