"""The back end's own convolution."""

from dataclasses import dataclass
from typing import Any

from keras import ops

from app.layers.convolution.geometry import Axis, Geometry

Tensor = Any


@dataclass(frozen=True)
class Direct:
    """The definition, which the other forms must equal."""

    geometry: Geometry
    name = "direct"

    def prepare(self, kernel: Tensor) -> Tensor:
        return kernel

    def apply(self, images: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        rows, columns = axes = self.geometry.rows, self.geometry.columns
        same = all(
            axis == Axis.padded(axis.size, axis.kernel, axis.stride, "same") for axis in axes
        )
        if not same and any(axis.before or axis.after for axis in axes):
            margins = [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)]
            images = ops.pad(images, margins)
        maps = ops.conv(
            images,
            kernel,
            strides=(rows.stride, columns.stride),
            padding="same" if same else "valid",
            data_format="channels_last",
        )
        return maps if bias is None else maps + bias
