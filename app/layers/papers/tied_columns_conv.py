"""One layer of SiCNN's columns (Xu, Xiao, Zhang, Yang and Zhang 2014)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers import arguments
from app.layers.base_conv import BaseConv, Filters
from app.layers.convolution import Axis, Geometry, Tensor
from app.layers.papers.filter_transform import filter_transform


@keras.saving.register_keras_serializable(package="scaleproof")
class TiedColumnsConv(BaseConv):
    """Convolves each column with a scaled or flipped copy of the same canonical filters.

    Takes one (batch, height, width, channels) tensor, or a list with one for each column, and
    returns a list: the sizes in order, then their flipped twins. Only the canonical filters and
    their biases are weights, so their gradient is the paper's sum over the columns.

    >>> layer = TiedColumnsConv(8, kernel_size=5, column_sizes=(3, 5, 7))
    >>> len(layer(keras.ops.ones((1, 32, 32, 3))))
    6
    >>> layer.count_params() == 5 * 5 * 3 * 8 + 8
    True

    Args:
        filters: Output channels of each column.
        kernel_size: Size of the canonical filters.
        column_sizes: Filter size of each column.
        flip: Whether each column has a twin whose filters are mirrored left to right.
        padding: "same", "valid" or a number of pixels on each side of every column's input.
        strides: A number, or (height, width).
        activation: Applied to each column's output.
        **kwargs: `Conv2D`'s `use_bias`, initializers, regularizers and constraints.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int = 5,
        column_sizes: Sequence[int] = (3, 5, 7),
        flip: bool = True,
        padding: str | int = "same",
        strides: int | Sequence[int] = 1,
        activation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, activation, **kwargs)
        self.kernel_size = arguments.positive("kernel_size", kernel_size)
        self.column_sizes = arguments.positives("column_sizes", column_sizes)
        self.flip = flip
        self.padding = arguments.padding(padding)
        self.strides = arguments.pair("strides", strides)

    @property
    def columns(self) -> int:
        return len(self.column_sizes) * (2 if self.flip else 1)

    def build(self, input_shape: Sequence[Any]) -> None:
        self.geometries = self._geometries_for(input_shape)
        channels = self._column_shapes(input_shape)[0][-1]
        shape = (self.kernel_size, self.kernel_size, channels, self.filters)
        self.kernel, self.bias = self._add_filters(shape)

    def column_kernels(self) -> list[Tensor]:
        """Each column's (size, size, channels, filters) kernel."""
        canonical = ops.convert_to_tensor(self.kernel)
        scaled = [self._scale(canonical, size) for size in self.column_sizes]
        flipped = [ops.flip(kernel, axis=1) for kernel in scaled if self.flip]  # equation 9
        return scaled + flipped

    def kernels_and_biases(self) -> list[Filters]:
        return [(kernel, self.bias) for kernel in self.column_kernels()]

    def call(self, inputs: Tensor | list[Tensor] | tuple[Tensor, ...]) -> list[Tensor]:
        columns = list(inputs) if isinstance(inputs, list | tuple) else [inputs] * self.columns
        geometries = self._geometries_for([tuple(column.shape) for column in columns])
        if geometries:
            outputs = self._convolve(columns, geometries)
        else:
            outputs = list(map(self._convolve_any_size, columns, self.column_kernels()))
        return [self.activation(maps) for maps in outputs]

    def compute_output_shape(self, input_shape: Sequence[Any]) -> list[tuple[Any, ...]]:
        batch_size = self._column_shapes(input_shape)[0][0]
        if not (geometries := self._geometries_for(input_shape)):
            return [(batch_size, None, None, self.filters)] * self.columns
        return [(batch_size, *each.output_shape) for each in geometries]

    def _scale(self, canonical: Tensor, size: int) -> Tensor:
        if size == self.kernel_size:
            return canonical
        # Q f Qᵀ for all the filters at once
        transform = filter_transform(self.kernel_size, size)
        both_axes = ops.cast(np.kron(transform, transform).astype("float32"), canonical.dtype)
        scaled = ops.matmul(both_axes, ops.reshape(canonical, (self.kernel_size**2, -1)))
        return ops.reshape(scaled, (size, size, *canonical.shape[2:]))

    def _convolve_any_size(self, images: Tensor, kernel: Tensor) -> Tensor:
        padding = self.padding
        if isinstance(padding, int):
            images = ops.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
            padding = "valid"
        maps = ops.conv(images, kernel, self.strides, padding, data_format="channels_last")
        return maps if self.bias is None else maps + self.bias

    def _column_shapes(self, input_shape: Sequence[Any]) -> Sequence[Sequence[Any]]:
        is_list = isinstance(input_shape[0], list | tuple)
        shapes = input_shape if is_list else [input_shape] * self.columns
        kinds = {(len(shape), shape[-1]) for shape in shapes}
        if len(shapes) != self.columns or kinds != {(4, shapes[0][-1] or 0)}:
            raise ValueError(
                f"Expected one (batch, height, width, channels) tensor, or {self.columns} with "
                f"the same number of channels, one for each column. Received: {input_shape}"
            )
        if self.built and shapes[0][-1] != self.kernel.shape[2]:
            raise ValueError(
                f"This layer was built for {self.kernel.shape[2]} channels. Received: {input_shape}"
            )
        return shapes

    def _geometries_for(self, input_shape: Sequence[Any]) -> tuple[Geometry, ...]:
        """Each column's convolution, or none if the images' size is not known yet."""
        sizes = self.column_sizes * (2 if self.flip else 1)
        geometries = []
        for shape, size in zip(self._column_shapes(input_shape), sizes, strict=True):
            _, height, width, channels = shape
            if height is None or width is None:
                return ()
            rows = Axis.padded(height, size, self.strides[0], self.padding)
            columns = Axis.padded(width, size, self.strides[1], self.padding)
            geometries.append(Geometry(rows, columns, channels, self.filters))
        return tuple(geometries)
