"""Upscaling a stack's maps, and the backward passes of Kumar and Sharma 2021, section 3.3."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from keras import ops

from app.layers.convolution import Tensor
from app.layers.convolution.fourier import Fourier
from scaleproof.images.resampling import interpolation_matrix

GRADIENTS = ("signed_max", "max", "exact")

# Up to this many values in a row of a map, one product with a block matrix beats many thin ones.
_SHORT_ROW = 256

_Map = Callable[[Tensor], Tensor]


def upscale(
    maps: Tensor, factor: int, size: tuple[int, int], interpolation: str, gradient: str
) -> Tensor:
    """`enlarge`, with one of the backward passes."""
    if factor == 1 or gradient == "exact":
        return enlarge(maps, factor, size, interpolation)

    def backward(upstream: Tensor) -> Tensor:
        highest = _window_max(upstream, factor)
        return highest if gradient == "max" else _larger(highest, -_window_max(-upstream, factor))

    return _with_backward(lambda small: enlarge(small, factor, size, interpolation), backward)(maps)


def upscaled_spectrum(
    planes: Tensor,
    factor: int,
    basis: Fourier,
    size: tuple[int, int],
    interpolation: str,
    gradient: str,
) -> Tensor:
    """The spectrum of what `upscale` gives, with the same backward pass, from the small planes."""
    if factor == 1:
        return basis.spectrum(planes)
    small = planes.shape[:2]
    forward = partial(basis.spectrum, resampling=_matrices(small, factor, size, interpolation))
    if gradient == "exact":
        return forward(planes)

    def backward(upstream: Tensor) -> Tensor:
        # The first row of every window, then the second, and so on; likewise the columns. A
        # window at a cropped edge repeats its last row.
        ys, xs = (
            np.minimum(np.arange(min(factor, large))[:, None] + factor * np.arange(n), large - 1)
            for n, large in zip(small, size, strict=True)
        )
        rows = ops.split(basis.values(upstream, ys.ravel(), xs.ravel()), len(ys))

        def pooled(extreme: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
            return reduce(extreme, ops.split(reduce(extreme, rows), len(xs), axis=1))

        highest = pooled(ops.maximum)
        return highest if gradient == "max" else _larger(highest, pooled(ops.minimum))

    return _with_backward(forward, backward)(planes)


def enlarge(
    maps: Tensor,
    factor: int,
    size: tuple[int, int],
    interpolation: str,
    *,
    for_one_image: bool = False,
) -> Tensor:
    """Enlarge (batch, height, width, filters) by `factor`, and crop to `size`."""
    if factor == 1:
        return maps
    _, height, width, filters = maps.shape
    down, across = _matrices((height, width), factor, size, interpolation)

    def constant(matrix: np.ndarray) -> Tensor:
        return ops.cast(matrix.astype("float32"), maps.dtype)

    if width * filters <= _SHORT_ROW:
        rows = ops.reshape(maps, (-1, width * filters))
        wide = ops.matmul(rows, constant(np.kron(across.T, np.eye(filters))))
    else:
        wide = ops.matmul(constant(across), ops.reshape(maps, (-1, width, filters)))
    lines = ops.reshape(wide, (-1, height, size[1] * filters))
    if for_one_image:  # the transposes are then free, and a 2-D product has less overhead
        lines = ops.reshape(ops.transpose(lines, (1, 0, 2)), (height, -1))
        large = ops.reshape(ops.matmul(constant(down), lines), (size[0], -1, size[1] * filters))
        large = ops.transpose(large, (1, 0, 2))
    else:
        large = ops.matmul(constant(down), lines)
    return ops.reshape(large, (-1, *size, filters))


def _matrices(
    small: tuple[int, int], factor: int, size: tuple[int, int], interpolation: str
) -> list[np.ndarray]:
    """The upscaling of the height and of the width, each (large, small)."""
    return [
        interpolation_matrix(pixels, (np.arange(large) + 0.5) / factor - 0.5, interpolation)
        for pixels, large in zip(small, size, strict=True)
    ]


def _with_backward(forward: _Map, backward: _Map) -> _Map:
    @ops.custom_gradient
    def function(inputs: Tensor) -> tuple[Tensor, Any]:
        # PyTorch passes the gradient by name, the other back ends by position.
        return forward(inputs), lambda *args, upstream=None: backward(
            args[0] if upstream is None else upstream
        )

    return function


def _larger(highest: Tensor, lowest: Tensor) -> Tensor:
    """Whichever has the larger magnitude."""
    return ops.where(highest >= -lowest, highest, lowest)


def _window_max(maps: Tensor, factor: int) -> Tensor:
    """The largest value of each factor x factor window; those at a cropped edge are smaller."""
    _, height, width, _ = maps.shape
    window = down, across = min(factor, height), min(factor, width)
    if height % down or width % across:
        margins = [(0, 0), (0, -height % down), (0, -width % across), (0, 0)]
        maps = ops.pad(maps, margins, constant_values=-np.inf)
    return ops.max_pool(maps, window, window, data_format="channels_last")
