"""Whole models and their convolution forms: naming them, and folding them for inference."""

from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from app.layers.base_conv import USUAL_BATCH, BaseConv
from app.layers.convolution import Tensor

_FEW, _MANY = 1, USUAL_BATCH
_SMALLEST_MANY = 8


def convolution_forms(
    model: keras.Model, batch_size: int = _MANY, *, training: bool = True
) -> list[str]:
    """Phrases such as "25x25 spectral", one for each kernel size and form in use."""
    phrases = (
        f"{form.geometry.rows.kernel}x{form.geometry.columns.kernel} {form.name}"
        for layer in _convolutions(model)
        for form in layer.forms(batch_size, training=training)
    )
    return list(dict.fromkeys(phrases))


def for_inference(model: keras.Model, batch_size: int | None = None) -> keras.Model:
    """An equal model in which all that depends only on the weights is computed once.

    It takes batches of any size, and is fastest near `batch_size`. Without one, it holds a form
    for small batches and one for large, and picks as it runs. It cannot be trained or saved as
    `.keras`.
    """
    if not any(_convolutions(model)):
        return model
    if batch_size is not None:
        return _folded(model, batch_size)
    images = keras.Input(model.input_shape[1:], name=model.inputs[0].name)
    either = _ByBatchSize(_folded(model, _FEW), _folded(model, _MANY))
    return keras.Model(images, either(images), name=model.name)


class _ByBatchSize(keras.layers.Layer):
    def __init__(self, few: keras.Model, many: keras.Model) -> None:
        super().__init__(dtype="float32", name="by_batch_size")
        self.few, self.many = few, many

    def call(self, images: Tensor) -> Tensor:
        batch_size = ops.shape(images)[0]
        if isinstance(batch_size, int):
            return (self.few if batch_size < _SMALLEST_MANY else self.many)(images)
        is_few = batch_size < _SMALLEST_MANY
        return ops.cond(is_few, lambda: self.few(images), lambda: self.many(images))

    def compute_output_spec(self, images: Tensor) -> Any:
        return self.many.compute_output_spec(images)


class _WindowMaximum(keras.layers.MaxPooling2D):
    """Pools an image or two with a plain reduction, which starts faster than a pooling kernel."""

    def call(self, inputs: Tensor) -> Tensor:
        _, height, width, channels = inputs.shape
        tall, wide = self.pool_size
        tiled = self.strides == self.pool_size and self.data_format == "channels_last"
        if not (tiled and height and width) or height % tall or width % wide:
            return super().call(inputs)
        windows = ops.reshape(inputs, (-1, tall, width // wide, wide, channels))
        return ops.reshape(ops.max(windows, (1, 3)), (-1, height // tall, width // wide, channels))


def _folded(model: keras.Model, batch_size: int) -> keras.Model:
    def clone(layer: keras.Layer) -> keras.Layer:
        swap = batch_size < _SMALLEST_MANY and type(layer) is keras.layers.MaxPooling2D
        return (_WindowMaximum if swap else type(layer)).from_config(layer.get_config())

    copy = keras.models.clone_model(model, clone_function=clone)
    copy.set_weights(model.get_weights())
    for layer in _convolutions(copy):
        layer.fold(batch_size)
    return copy


def _convolutions(model: keras.Model) -> Iterator[BaseConv]:
    for layer in model.layers:
        if isinstance(layer, BaseConv):
            yield layer
        elif isinstance(layer, keras.Model):
            yield from _convolutions(layer)
