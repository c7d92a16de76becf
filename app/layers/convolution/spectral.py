"""Convolution as a product of Fourier transforms, at a cost that ignores the kernel's size.

The transforms are real matrix products. At these sizes that beats an FFT, takes in padding,
strides and cropping for free, and needs no operation that an export format lacks. Two details
keep it small:

- Frequencies down the height lie halfway between the usual ones. They then come in conjugate
  pairs, with no lone constant term, so half of them suffice for real images.
- Each complex product is three real ones (Gauss), so one batched product mixes the channels.
"""

from dataclasses import dataclass

import numpy as np
from keras import ops

from app.layers.convolution.direct import Tensor
from app.layers.convolution.geometry import Axis, Geometry, ceil_div

# (a + bi)(c + di) = (ac - bd) + ((a + b)(c + d) - ac - bd)i
_SPLIT = np.array([[1, 0], [0, 1], [1, 1]])
_JOIN = np.array([[1, -1, 0], [-1, -1, 1]])


@dataclass(frozen=True)
class Spectral:
    geometry: Geometry
    name = "spectral"

    @property
    def frequencies(self) -> tuple[int, int]:
        """How many are used down the height and across the width."""
        return ceil_div(_period(self.geometry.rows), 2), _period(self.geometry.columns)

    def prepare(self, kernel: Tensor) -> Tensor:
        """(rows, columns, channels, filters) to (3 * frequencies, channels, filters)."""
        height, width, channels, filters = self.geometry.kernel_shape
        # Negative positions conjugate the spectrum: networks correlate, and do not convolve.
        spectrum = self._transform(kernel, -np.arange(height), -np.arange(width), scale=1.0)
        return ops.reshape(spectrum, (-1, channels, filters))

    def apply(self, images: Tensor, spectrum: Tensor, bias: Tensor | None) -> Tensor:
        rows, columns = self.geometry.rows, self.geometry.columns
        down, across = self.frequencies
        # Half of the normalisation on each side keeps the values near the images' own size.
        scale = (down * across) ** -0.5

        planes = ops.transpose(images, (1, 2, 0, 3))
        planes = self._transform(planes, np.arange(rows.size), np.arange(columns.size), scale)
        planes = ops.reshape(planes, (3 * down * across, -1, self.geometry.channels))
        mixed = ops.matmul(planes, spectrum)

        vertical, horizontal = self._waves(_window_starts(rows), _window_starts(columns))
        from_width = np.einsum("xkpq,qs->pxks", _as_real(horizontal.conj().T), _JOIN)
        from_height = _as_real(vertical.conj().T)[:, :, 0] * scale
        mixed = ops.reshape(mixed, (down, 3 * across, -1))
        maps = _multiply(from_width.reshape(2 * columns.output, -1), mixed)
        maps = _multiply(from_height.reshape(rows.output, -1), ops.reshape(maps, (2 * down, -1)))
        maps = ops.reshape(maps, (rows.output, columns.output, -1, self.geometry.filters))
        maps = ops.transpose(maps, (2, 0, 1, 3))
        return maps if bias is None else maps + bias

    def _transform(self, planes: Tensor, ys: np.ndarray, xs: np.ndarray, scale: float) -> Tensor:
        """(len(ys), len(xs), ...) to (frequencies down, 3 * frequencies across, the rest)."""
        vertical, horizontal = self._waves(ys, xs)
        to_height = np.stack([vertical.real, vertical.imag], axis=1) * scale
        to_width = np.einsum("sp,kxpq->ksqx", _SPLIT, _as_real(horizontal))
        planes = _multiply(to_height.reshape(-1, len(ys)), ops.reshape(planes, (len(ys), -1)))
        planes = ops.reshape(planes, (len(vertical), 2 * len(xs), -1))
        return _multiply(to_width.reshape(-1, 2 * len(xs)), planes)

    def _waves(self, ys: np.ndarray, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The complex Fourier bases at these positions, each (frequencies, positions)."""
        down, across = self.frequencies
        vertical = np.outer(np.arange(down) + 0.5, ys) / (2 * down)
        horizontal = np.outer(np.arange(across), xs) / across
        return np.exp(-2j * np.pi * vertical), np.exp(-2j * np.pi * horizontal)


def _period(axis: Axis) -> int:
    """The shortest period at which whatever wraps around lands in the zero padding."""
    return axis.size + max(axis.before, axis.after)


def _window_starts(axis: Axis) -> np.ndarray:
    return axis.stride * np.arange(axis.output) - axis.before


def _as_real(matrix: np.ndarray) -> np.ndarray:
    """Each complex entry as the 2 x 2 real matrix that multiplies by it, on two new last axes."""
    real, imaginary = matrix.real, matrix.imag
    return np.stack([np.stack([real, -imaginary], -1), np.stack([imaginary, real], -1)], -2)


def _multiply(matrix: np.ndarray, tensor: Tensor) -> Tensor:
    return ops.matmul(ops.cast(matrix.astype("float32"), tensor.dtype), tensor)
