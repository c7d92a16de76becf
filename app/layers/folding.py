"""Listing a model's convolution forms, and folding its weights into constants for inference."""

from collections.abc import Iterator
from functools import partial

import keras
from keras import ops

from app.layers.base_conv import USUAL_BATCH, BaseConv
from app.layers.convolution import Tensor
from app.layers.fusing import fused
from app.layers.image_classifier import ImageClassifier
from app.layers.papers.fused_pyramid import FusedPyramid


def convolution_forms(
    model: keras.Model, batch_size: int = USUAL_BATCH, *, training: bool = True
) -> list[str]:
    """Phrases such as "25x25 spectral", one for each kernel size and form in use."""
    phrases = (
        f"{form.geometry.rows.kernel}x{form.geometry.columns.kernel} {form.name}"
        for layer in _convolutions(fused(model, batch_size))
        for form in layer.forms(batch_size, training=training)
    )
    return list(dict.fromkeys(phrases))


def multiplications(model: keras.Model) -> int:
    """For one image in this package's convolutions, by their definition."""
    return sum(each.products for layer in _convolutions(model) for each in layer.geometries)


def for_inference(model: keras.Model, batch_size: int = USUAL_BATCH) -> keras.Model:
    """An equal model in which all that depends only on the weights is computed once.

    It takes batches of any size, and is fastest near `batch_size`. It cannot be trained or saved
    as `.keras`. A model with none of this package's convolutions comes back as it is.
    """
    if not any(_convolutions(model)):
        return model
    if isinstance(model, ImageClassifier):
        return model.replace(reader=for_inference(model.reader, batch_size))

    def clone(layer: keras.Layer) -> keras.Layer:
        swap = batch_size == 1 and type(layer) is keras.layers.MaxPooling2D
        return (_PairwiseMaximum if swap else type(layer)).from_config(layer.get_config())

    copy = keras.models.clone_model(model, clone_function=clone)
    copy.set_weights(model.get_weights())
    copy = fused(copy, batch_size)
    for layer in _convolutions(copy):
        layer.fold(batch_size)
    return copy


def convolve_channels_last(model: keras.Model) -> None:
    """Have Keras's channels-first convolutions transpose, for CPUs that lack that layout."""

    def transposed(layer: keras.Layer, inputs: Tensor, kernel: Tensor) -> Tensor:
        settings = (list(layer.strides), layer.padding, "channels_last", layer.dilation_rate)
        return ops.moveaxis(ops.conv(ops.moveaxis(inputs, 1, -1), kernel, *settings), -1, 1)

    for layer in model._flatten_layers():
        if hasattr(layer, "convolution_op") and layer.data_format == "channels_first":
            layer.convolution_op = partial(transposed, layer)


class _PairwiseMaximum(keras.layers.MaxPooling2D):
    """2x2 pooling as elementwise maxima, which for one image is faster than the pooling kernel."""

    def call(self, inputs: Tensor) -> Tensor:
        _, height, width, channels = inputs.shape
        halves = self.strides == self.pool_size == (2, 2) and self.data_format == "channels_last"
        if not (halves and height and width) or height % 2 or width % 2:
            return super().call(inputs)
        for distance in (width * channels, channels):
            inputs = ops.maximum(*ops.split(ops.reshape(inputs, (-1, 2 * distance)), 2, axis=1))
        return ops.reshape(inputs, (-1, height // 2, width // 2, channels))


def _convolutions(model: keras.Layer) -> Iterator[BaseConv | FusedPyramid]:
    for layer in model._flatten_layers(include_self=False, recursive=False):
        if isinstance(layer, BaseConv | FusedPyramid):
            yield layer
        else:
            yield from _convolutions(layer)
