"""Fourier transforms of feature maps, as real matrix products.

At these sizes that beats an FFT, takes in padding, strides, cropping and resampling for free, and
needs no operation that an export format lacks.

- Maps are *planes*, (height, width, channels, batch). The batch then fills the CPU's vectors,
  however few the channels are.
- A *spectrum* is (frequencies, 2 * channels, batch): the real parts, then the imaginary ones.
- Frequencies down the height lie halfway between the usual ones. They then come in conjugate
  pairs, with no lone constant term, so half of them suffice for real images.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from keras import ops

from app.layers.convolution.direct import Tensor
from app.layers.convolution.geometry import Geometry, ceil_div

_THIN = 256


def to_planes(images: Tensor) -> Tensor:
    return ops.transpose(images, (1, 2, 3, 0))


def from_planes(planes: Tensor) -> Tensor:
    return ops.transpose(planes, (3, 0, 1, 2))


@dataclass(frozen=True)
class Fourier:
    """A basis with this many frequencies down the height and across the width."""

    down: int
    across: int

    @classmethod
    def for_all(cls, *geometries: Geometry) -> Self:
        """The smallest in which whatever wraps around lands in the zero padding."""
        height, width = (
            max(axis.size + max(axis.before, axis.after) for axis in axes)
            for axes in zip(*((each.rows, each.columns) for each in geometries), strict=True)
        )
        return cls(ceil_div(height, 2), width)

    def spectrum(self, planes: Tensor, resampling: list[np.ndarray] | None = None) -> Tensor:
        """The planes' spectrum, after any `resampling`: a matrix for each of the two axes."""
        height, width, channels, _ = planes.shape
        down, across = resampling or (np.eye(height), np.eye(width))
        vertical, horizontal = self._waves(np.arange(len(down)), np.arange(len(across)))
        to_width = _as_real(horizontal @ across).transpose(0, 2, 3, 1)
        spectrum = self._transform(planes, self._scale * vertical @ down, to_width)
        return ops.reshape(spectrum, (self.down * self.across, 2 * channels, -1))

    def filters(self, kernel: Tensor, geometry: Geometry) -> Tensor:
        """(frequencies, 2 * filters, 2 * channels). Its product with a spectrum convolves it."""
        height, width, channels, filters = kernel.shape
        # Negative positions conjugate the spectrum: networks correlate, and do not convolve.
        vertical, horizontal = self._waves(
            geometry.rows.before - np.arange(height), geometry.columns.before - np.arange(width)
        )
        to_width = _as_real(horizontal[:, None] * [[1], [1j]]).transpose(0, 3, 1, 4, 2)
        order = (0, 1, 4, 2, 3)
        if channels * filters > _THIN:  # swapping them then costs less before the transform
            kernel, order = ops.swapaxes(kernel, 2, 3), (0, 1, 3, 2, 4)
        blocks = self._transform(kernel, vertical, to_width)
        blocks = ops.transpose(ops.reshape(blocks, (-1, 2, 2, *kernel.shape[2:])), order)
        return ops.reshape(blocks, (-1, 2 * filters, 2 * channels))

    def values(self, spectrum: Tensor, ys: np.ndarray, xs: np.ndarray) -> Tensor:
        """The planes at these rows and columns. This is also the transpose of `spectrum`."""
        vertical, horizontal = self._waves(ys, xs)
        from_width = _as_real(horizontal.conj().T).transpose(2, 0, 1, 3)
        from_height = _as_real(vertical.conj().T)[:, :, 0] * self._scale
        maps = ops.reshape(spectrum, (self.down, 2 * self.across, -1))
        maps = _multiply(from_width.reshape(2 * len(xs), -1), maps)
        maps = _multiply(from_height.reshape(len(ys), -1), ops.reshape(maps, (2 * self.down, -1)))
        return ops.reshape(maps, (len(ys), len(xs), spectrum.shape[1] // 2, -1))

    def outputs(self, spectrum: Tensor, geometry: Geometry, bias: Tensor | None) -> Tensor:
        """A convolution's output planes, from their spectrum."""
        ys, xs = (
            axis.stride * np.arange(axis.output) for axis in (geometry.rows, geometry.columns)
        )
        planes = self.values(spectrum, ys, xs)
        if bias is None:
            return planes
        # Broadcast in two steps, the bias's gradient is a sum of long rows, which is much faster.
        return planes + ops.broadcast_to(bias[:, None], ops.shape(planes)[2:])

    @property
    def _scale(self) -> float:
        """Half of the normalisation in each direction keeps values in range for float16."""
        return (self.down * self.across) ** -0.5

    def _transform(self, planes: Tensor, vertical: np.ndarray, to_width: np.ndarray) -> Tensor:
        """`vertical` is complex. `to_width` ends in (real or imaginary part, column)."""
        height, width = planes.shape[:2]
        to_height = np.stack([vertical.real, vertical.imag], axis=1).reshape(-1, height)
        planes = _multiply(to_height, ops.reshape(planes, (height, -1)))
        planes = ops.reshape(planes, (self.down, 2 * width, -1))
        return _multiply(to_width.reshape(-1, 2 * width), planes)

    def _waves(self, ys: np.ndarray, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The complex bases at these positions, each (frequencies, positions)."""
        vertical = np.outer(np.arange(self.down) + 0.5, ys) / (2 * self.down)
        horizontal = np.outer(np.arange(self.across), xs) / self.across
        return np.exp(-2j * np.pi * vertical), np.exp(-2j * np.pi * horizontal)


def _as_real(matrix: np.ndarray) -> np.ndarray:
    """Each complex entry as the 2 x 2 real matrix that multiplies by it, on two new last axes."""
    real, imaginary = matrix.real, matrix.imag
    return np.stack([np.stack([real, -imaginary], -1), np.stack([imaginary, real], -1)], -2)


def _multiply(matrix: np.ndarray, tensor: Tensor) -> Tensor:
    return ops.matmul(ops.cast(matrix.astype("float32"), tensor.dtype), tensor)
