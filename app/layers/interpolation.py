"""Interpolation along one axis, as a matrix."""

import numpy as np

METHODS = ("bilinear", "nearest", "bicubic")


def interpolation_matrix(size: int, positions: np.ndarray, method: str) -> np.ndarray:
    """The (len(positions), size) matrix that reads `size` samples at `positions`.

    Sample i lies at position i, and the edges repeat.
    """
    taps = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    offset = positions[:, None] - taps
    distance = np.abs(offset)
    if method == "nearest":
        weights = ((offset >= -0.5) & (offset < 0.5)).astype(float)
    elif method == "bilinear":
        weights = np.maximum(1 - distance, 0)
    else:  # Keys 1981, with a = -0.5
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
        weights = np.where(distance <= 1, near, far)
    matrix = np.zeros((len(positions), size))
    np.add.at(matrix, (np.arange(len(positions))[:, None], taps.clip(0, size - 1)), weights)
    return matrix
