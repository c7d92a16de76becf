"""Scaling a filter so that it finds the same pattern at another size (Xu et al. 2014)."""

import numpy as np

from app.layers import arguments
from scaleproof.images.resampling import interpolation_matrix


def filter_transform(size: int, new_size: int) -> np.ndarray:
    """The (new_size, size) matrix Q that scales a filter f to `Q @ f @ Q.T`.

    >>> filter_transform(5, 7).shape
    (7, 5)
    """
    size, new_size = arguments.positive("size", size), arguments.positive("new_size", new_size)
    if new_size < size:
        return bicubic(new_size, size).T  # equation 8
    scaling = bicubic(size, new_size)
    return np.linalg.solve(scaling.T @ scaling, scaling.T).T  # equation 6


def bicubic(size: int, new_size: int) -> np.ndarray:
    """Bicubic interpolation with corners aligned, so that 5 to 9 samples is exactly 2x."""
    return interpolation_matrix(size, np.linspace(0, size - 1, new_size), "bicubic")
