"""Bicubic resampling as matrix products. `ops` is `numpy` or `keras.ops`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Array = Any
METHODS = ("bilinear", "nearest", "bicubic")


def cubic(distances: Array, ops: Any, a: float = -0.5, exact: bool = True) -> Array:
    """The kernel of Keys (1981), from a centre and negative lobes that do not overlap.

    Adding them saves a comparison, but is not `exact`: a graph optimiser may reorder the sum.
    """
    t = ops.minimum(ops.abs(distances), 2)
    near, far = ops.minimum(t, 1), ops.maximum(t, 1)
    centre = ((a + 2) * near - (a + 3)) * near * near + 1
    lobes = -a * (1 - far) * ops.square(far - 2)
    return ops.where(lobes < 0, lobes, centre) if exact else centre + lobes


def cubic_weights(distances: Array, ops: Any, gains: Array = None, exact: bool = True) -> Array:
    """Each output pixel's weights (..., outputs, inputs), which sum to 1 or to its `gains`.

    To antialias when shrinking, divide the `distances` by the step between output pixels.
    """
    weights = cubic(distances, ops, exact=exact)
    totals = ops.maximum(ops.sum(weights, -1), 1e-2)  # an output may lie far from every input
    return weights / totals[..., None] if gains is None else weights * (gains / totals)[..., None]


def resample(
    images: Array, rows: Any, columns: Any, size: Sequence[int], ops: Any, product: Any = None
) -> Array:
    """From (n, H, W, c) to (n * k, *size, c), given weights (n, k, outputs, inputs) for each axis.

    `product(weights, lines)` replaces the matrix product, for weights in another form.
    """
    (_, height, width, _), channels = ops.shape(images), images.shape[-1]
    product = product or ops.matmul
    # Rows first, so that a large image is never transposed.
    lines = product(rows, ops.reshape(images, (-1, 1, height, width * channels)))
    count = lines.shape[1]
    # Transposing whole matrices is several times faster than keeping the channels innermost.
    lines = ops.transpose(ops.reshape(lines, (-1, size[0], width * channels)), (0, 2, 1))
    lines = product(columns, ops.reshape(lines, (-1, count, width, channels * size[0])))
    lines = ops.transpose(ops.reshape(lines, (-1, size[1] * channels, size[0])), (0, 2, 1))
    return ops.reshape(lines, (-1, *size, channels))


def interpolation_matrix(size: int, positions: Array, method: str, a: float = -0.5) -> np.ndarray:
    """The (len(positions), size) matrix that interpolates `size` samples, repeating the edges."""
    taps = np.arange(-2, size + 2)
    offsets = positions[:, None] - taps
    weights = {
        "nearest": (offsets >= -0.5) & (offsets < 0.5),
        "bilinear": np.maximum(1 - np.abs(offsets), 0),
        "bicubic": cubic(offsets, np, a),
    }
    return weights[method] @ np.eye(size)[taps.clip(0, size - 1)]
