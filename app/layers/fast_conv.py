"""An ordinary convolution that stays fast with few channels or a large kernel."""

from collections.abc import Sequence
from typing import Any

import keras

from app.layers import arguments
from app.layers.base_conv import BaseConv, Filters
from app.layers.convolution import Axis, Geometry, Tensor


@keras.saving.register_keras_serializable(package="scaleproof")
class FastConv(BaseConv):
    """Computes what `Conv2D` does, with the same weights, in the form that suits its shape.

    >>> FastConv(6, 5, padding=2)(keras.ops.ones((1, 28, 28, 18))).shape[1:] == (28, 28, 6)
    True

    Args:
        filters: Output channels.
        kernel_size: A number, or (height, width).
        strides: A number, or (height, width).
        padding: "valid", "same" or a number of pixels on each side.
        activation: Applied to the output.
        **kwargs: `Conv2D`'s `use_bias`, initializers, regularizers and constraints.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str | int = "valid",
        activation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, activation, **kwargs)
        self.kernel_size = arguments.pair("kernel_size", kernel_size)
        self.strides = arguments.pair("strides", strides)
        self.padding = arguments.padding(padding)

    def build(self, input_shape: Sequence[Any]) -> None:
        self.geometries = (self._geometry_for(input_shape),)
        self.kernel, self.bias = self._add_filters(self.geometries[0].kernel_shape)
        self.input_spec = keras.InputSpec(shape=(None, *input_shape[1:]))

    def kernels_and_biases(self) -> list[Filters]:
        return [(self.kernel, self.bias)]

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(self._convolve([inputs], self.geometries)[0])

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        return (input_shape[0], *self._geometry_for(input_shape).output_shape)

    def _geometry_for(self, input_shape: Sequence[Any]) -> Geometry:
        *size, channels = arguments.image_shape(input_shape)
        rows, columns = (
            Axis.padded(pixels, kernel, stride, self.padding)
            for pixels, kernel, stride in zip(size, self.kernel_size, self.strides, strict=True)
        )
        return Geometry(rows, columns, channels, self.filters)
