"""Maxout units (Goodfellow, Warde-Farley, Mirza, Courville and Bengio 2013)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.composite import Configurable
from app.layers.convolution import Tensor
from app.layers.convolution.geometry import ceil_div


@keras.saving.register_keras_serializable(package="scaleproof")
class Maxout(Configurable, keras.layers.Layer):
    """Takes the largest of each unit's pieces and, in a feature map, of a window of pixels.

    The channels hold the first piece of every unit, then the second, and so on. As in Pylearn2,
    windows start at the corner and the last may overhang, so that no pixel is left out.

    >>> Maxout(2, pool_size=4, strides=2)(keras.ops.ones((1, 33, 33, 8))).shape[1:] == (16, 16, 4)
    True

    Args:
        pieces: Linear pieces in each unit.
        pool_size: Side of the window. The default pools only over the pieces.
        strides: Distance between windows, at most `pool_size`, which is the default.
        data_format: Only "channels_last".
    """

    def __init__(
        self,
        pieces: int = 2,
        pool_size: int = 1,
        strides: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pieces = arguments.positive("pieces", pieces)
        self.pool_size = arguments.positive("pool_size", pool_size)
        self.strides = arguments.positive("strides", pool_size if strides is None else strides)
        if self.strides > self.pool_size:
            raise ValueError(f"`strides` must be at most `pool_size`. Received: {strides!r}")
        self.data_format = arguments.data_format(data_format)

    def call(self, inputs: Tensor) -> Tensor:
        _, *windows, units = self.compute_output_shape(inputs.shape)
        if not windows:
            return ops.max(ops.reshape(inputs, (-1, self.pieces, units)), axis=1)
        # Reshape the pieces into neighbouring pixels, so that one max_pool covers both.
        spans = [(count - 1) * self.strides + self.pool_size for count in windows]
        overhangs = [(0, span - side) for span, side in zip(spans, inputs.shape[1:3], strict=True)]
        if any(after for _, after in overhangs):
            inputs = ops.pad(inputs, [(0, 0), *overhangs, (0, 0)], constant_values=float("-inf"))
        return ops.max_pool(
            ops.reshape(inputs, (-1, spans[0], spans[1] * self.pieces, units)),
            (self.pool_size, self.pool_size * self.pieces),
            (self.strides, self.strides * self.pieces),
            data_format="channels_last",
        )

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        batch_size, *sides, channels = input_shape
        if len(sides) not in (0, 2) or None in (*sides, channels) or channels % self.pieces:
            raise ValueError(
                "Expected (batch, channels) or (batch, height, width, channels) of known sizes, "
                f"with channels a multiple of {self.pieces}. Received: {tuple(input_shape)}"
            )
        windows = (ceil_div(max(side - self.pool_size, 0), self.strides) + 1 for side in sides)
        return (batch_size, *windows, channels // self.pieces)
