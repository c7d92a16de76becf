"""Convolution with neighbouring pixels merged into the channel axis.

A CPU's convolution kernels vectorise over channels, so with 3 or 6 of them most lanes idle.
Reading `tile` pixels of a row as one wide pixel fills the lanes and moves no data. Each kernel
row then becomes a banded matrix from the pixels of a few input tiles to those of an output tile.
"""

from dataclasses import dataclass

import numpy as np
from keras import ops

from app.layers.convolution.direct import Tensor
from app.layers.convolution.geometry import Geometry, ceil_div


@dataclass(frozen=True)
class Banded:
    """Computes `tile` output pixels at once. A tile as wide as the output gives a k x 1 kernel."""

    geometry: Geometry
    tile: int
    name = "banded"

    @property
    def tiles(self) -> int:
        return ceil_div(self.geometry.columns.output, self.tile)

    @property
    def group(self) -> int:
        """Input pixels merged into one."""
        columns = self.geometry.columns
        return columns.size if self.tiles == 1 else self.tile * columns.stride

    @property
    def reach(self) -> int:
        """Input groups that one output tile reads."""
        columns = self.geometry.columns
        span = (self.tile - 1) * columns.stride + columns.kernel
        return 1 if self.tiles == 1 else ceil_div(span, self.group)

    def prepare(self, kernel: Tensor) -> Tensor:
        """(rows, columns, channels, filters) to (rows, reach, group * channels, tile * filters)."""
        height, width, channels, filters = self.geometry.kernel_shape
        columns = self.geometry.columns
        # A single tile needs no padded input: the band leaves out the taps that fall outside.
        first = -columns.before if self.tiles == 1 else 0
        starts = first + columns.stride * np.arange(self.tile)
        taps = np.arange(self.reach * self.group)[:, None] - starts
        selector = ops.cast(np.equal.outer(taps.ravel(), np.arange(width)), kernel.dtype)
        band = ops.matmul(selector, ops.reshape(kernel, (height, width, channels * filters)))
        band = ops.transpose(ops.reshape(band, (-1, self.tile, channels, filters)), (0, 2, 1, 3))
        return ops.reshape(band, (height, self.reach, self.group * channels, self.tile * filters))

    def apply(self, images: Tensor, band: Tensor, bias: Tensor | None) -> Tensor:
        rows, columns = self.geometry.rows, self.geometry.columns
        channels, filters = self.geometry.channels, self.geometry.filters
        groups = self.tiles - 1 + self.reach
        left = 0 if self.tiles == 1 else columns.before
        right = groups * self.group - left - columns.size

        lines = ops.reshape(images, (-1, rows.size, columns.size * channels))
        if rows.before or rows.after or left or right > 0:
            sides = (left * channels, max(right, 0) * channels)
            lines = ops.pad(lines, [(0, 0), (rows.before, rows.after), sides])
        if right < 0:
            lines = lines[:, :, : right * channels]
        merged = ops.reshape(lines, (-1, lines.shape[1], groups, self.group * channels))

        maps = self._slide(merged, band)
        if bias is not None:
            maps = maps + ops.tile(bias, [self.tile])
        if self.tiles * self.tile > columns.output:
            maps = ops.reshape(maps, (-1, rows.output, self.tiles * self.tile * filters))
            maps = maps[:, :, : columns.output * filters]
        return ops.reshape(maps, (-1, *self.geometry.output_shape))

    def _slide(self, merged: Tensor, band: Tensor) -> Tensor:
        strides = (self.geometry.rows.stride, 1)
        return ops.conv(merged, band, strides=strides, data_format="channels_last")
