"""Pooling that learns which places of a feature map hold the object."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor

_CLASS_MAP_DROPOUT = 0.5


@keras.saving.register_keras_serializable(package="scaleproof")
class Tokens(keras.layers.Layer):
    """From a map, a row of tokens or a vector to (batch, tokens, width), of mean square 1.

    The normalisation lets one learning rate suit every backbone.
    """

    def call(self, features: Tensor) -> Tensor:
        return as_tokens(features)

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return shape[0], math.prod(shape[1:-1]), shape[-1]


def as_tokens(features: Tensor) -> Tensor:
    tokens = ops.reshape(features, (-1, math.prod(features.shape[1:-1]), features.shape[-1]))
    squares = ops.mean(ops.square(ops.cast(tokens, "float32")), axis=(1, 2), keepdims=True)
    return tokens * ops.cast(ops.rsqrt(squares + 1e-12), tokens.dtype)


class CellNetwork(keras.layers.Layer):
    """A small convolutional network over tokens, the last of which are the cells of a `grid`."""

    outputs: int
    """For each cell. They start at zero."""

    def __init__(self, grid: Sequence[int], widths: Sequence[int] = (64,), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid, self.widths = arguments.pair("grid", grid), arguments.positives("widths", widths)
        self.cells = math.prod(self.grid)

    def build(self, shape: Sequence[Any]) -> None:
        own: dict[str, Any] = {"activation": "relu", "dtype": self.dtype_policy}
        self.reduce = keras.layers.Dense(self.widths[0], name="reduce", **own)
        self.reduce.build(shape)
        self.convolutions, channels = [], self.widths[0]
        for number, width in enumerate(self.widths):
            options = own | {"data_format": "channels_last", "name": f"conv_{number}"}
            self.convolutions.append(keras.layers.Conv2D(width, 3, padding="same", **options))
            self.convolutions[-1].build((None, *self.grid, channels))
            channels = width
        last = {"kernel_initializer": "zeros", "dtype": "float32", "name": "project"}
        self.project = keras.layers.Dense(self.outputs, **last)
        self.project.build((None, self.widths[0] + channels))

    def by_cell(self, tokens: Tensor) -> Tensor:
        """float32 (batch, cells, outputs)."""
        _, count, width = tokens.shape
        reduced = self.reduce(ops.reshape(tokens, (-1, width)))
        reduced = ops.reshape(reduced, (-1, count, self.widths[0]))[:, count - self.cells :]
        x = reduced = ops.reshape(reduced, (-1, *self.grid, self.widths[0]))
        for convolution in self.convolutions:
            x = convolution(x)
        x = ops.concatenate([reduced, x], axis=-1)
        x = self.project(ops.reshape(x, (-1, x.shape[-1])))
        return ops.reshape(x, (-1, self.cells, self.outputs))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid, "widths": self.widths}


@keras.saving.register_keras_serializable(package="scaleproof")
class AttentionPooling(CellNetwork):
    """From `Tokens` to features (batch, 2 * width + classes) and each cell's share of attention.

    The features are the cells' weighted mean, which starts as their plain mean, and a summary of
    the whole image: a transformer's class token, or else the plain mean.

    With `classes`, a class map gives each cell logits too, and their log-sum-exp follows those
    features (Pinheiro and Collobert 2015), so that a few cells can decide the class.
    The attention that is returned then also favours the cells with most evidence of a class.
    """

    outputs = 1

    def __init__(
        self, grid: Sequence[int], widths: Sequence[int] = (64,), classes: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(grid, widths, **kwargs)
        self.classes = classes

    def build(self, shape: Sequence[Any]) -> None:
        super().build(shape)
        if self.classes:
            own = {"dtype": self.dtype_policy}
            self.dropout = keras.layers.Dropout(_CLASS_MAP_DROPOUT, (None, 1, shape[-1]), **own)
            self.class_map = keras.layers.Dense(
                self.classes, kernel_initializer="zeros", name="class_map", **own
            )
            self.class_map.build(shape)

    def call(self, tokens: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        scores, (_, count, width) = self.by_cell(tokens)[..., 0], tokens.shape
        attention, leading = ops.softmax(scores), count - self.cells
        # Zeros for the leading tokens, since slicing those off would copy all the others.
        weights = ops.cast(ops.pad(attention, ((0, 0), (leading, 0))), tokens.dtype)
        features = [ops.matmul(weights[:, None], tokens)[:, 0], self.summary(tokens)]
        if self.classes:
            maps = self.class_map(ops.reshape(self.dropout(tokens, training=training), (-1, width)))
            maps = ops.cast(ops.reshape(maps, (-1, count, self.classes))[:, leading:], "float32")
            features.append(ops.cast(ops.logsumexp(maps, axis=1), tokens.dtype))
            attention = ops.softmax(ops.logsumexp(maps, axis=2) + scores / 2)
        return ops.concatenate(features, axis=1), attention

    def summary(self, tokens: Tensor) -> Tensor:
        """(batch, width): the class token, or else the mean. It has no weights."""
        return ops.mean(tokens, axis=1) if tokens.shape[1] == self.cells else tokens[:, 0]

    def compute_output_spec(self, tokens: Tensor, **kwargs: Any) -> tuple[keras.KerasTensor, ...]:
        batch, _, width = tokens.shape
        features = keras.KerasTensor((batch, 2 * width + self.classes), self.compute_dtype)
        return features, keras.KerasTensor((batch, self.cells), "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"classes": self.classes}


@keras.saving.register_keras_serializable(package="scaleproof")
class BothClassifiers(keras.layers.Dense):
    """The mean of a dense layer's logits and a class map's.

    In training each image gets one of the two, at random, so that each learns to classify alone.
    Otherwise the class token would dominate, and it is misled by the scene around a small object.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, features: Tensor, mapped: Tensor, training: bool = False) -> Tensor:
        own = super().call(features)
        if not training:
            return (own + mapped) / 2
        draws = keras.random.uniform((ops.shape(own)[0], 1), seed=self.seed_generator)
        return ops.where(draws < 0.5, own, mapped)
