"""Upscaling a stack's maps, and the backward passes of Kumar and Sharma 2021, section 3.3."""

from typing import Any

import numpy as np
from keras import ops

from app.layers.convolution import Tensor
from scaleproof.images.resampling import interpolation_matrix

GRADIENTS = ("signed_max", "max", "exact")

# Up to this many values in a row of a map, one product with a block matrix beats many thin ones.
_SHORT_ROW = 256


def upscale(
    maps: Tensor, factor: int, size: tuple[int, int], interpolation: str, gradient: str
) -> Tensor:
    """`enlarge`, with one of the backward passes."""
    if factor == 1 or gradient == "exact":
        return enlarge(maps, factor, size, interpolation)

    @ops.custom_gradient
    def pooled_backward(small: Tensor) -> tuple[Tensor, Any]:
        def backward(*args: Tensor, upstream: Tensor = None) -> Tensor:
            # PyTorch passes the gradient by name, the other back ends by position.
            upstream = args[0] if upstream is None else upstream
            highest = _window_max(upstream, factor)
            if gradient == "max":
                return highest
            negated_lowest = _window_max(-upstream, factor)
            return ops.where(highest >= negated_lowest, highest, -negated_lowest)

        return enlarge(small, factor, size, interpolation), backward

    return pooled_backward(maps)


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
    down, across = (
        interpolation_matrix(small, (np.arange(large) + 0.5) / factor - 0.5, interpolation)
        for small, large in zip((height, width), size, strict=True)
    )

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


def _window_max(maps: Tensor, factor: int) -> Tensor:
    """The largest value of each factor x factor window; those at a cropped edge are smaller."""
    _, height, width, _ = maps.shape
    window = down, across = min(factor, height), min(factor, width)
    if height % down or width % across:
        margins = [(0, 0), (0, -height % down), (0, -width % across), (0, 0)]
        maps = ops.pad(maps, margins, constant_values=-np.inf)
    return ops.max_pool(maps, window, window, data_format="channels_last")
