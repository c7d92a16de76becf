"""Interpolation along one axis, as a matrix."""

import numpy as np

from pipelines.views.bicubic import keys_kernel

METHODS = ("bilinear", "nearest", "bicubic")


def interpolation_matrix(size: int, positions: np.ndarray, method: str) -> np.ndarray:
    """The (len(positions), size) matrix that reads `size` samples at `positions`.

    Sample i lies at position i, and the edges repeat.
    """
    taps = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    offset = positions[:, None] - taps
    if method == "nearest":
        weights = ((offset >= -0.5) & (offset < 0.5)).astype(float)
    elif method == "bilinear":
        weights = np.maximum(1 - np.abs(offset), 0)
    else:
        weights = keys_kernel(offset, np)
    matrix = np.zeros((len(positions), size))
    np.add.at(matrix, (np.arange(len(positions))[:, None], taps.clip(0, size - 1)), weights)
    return matrix
