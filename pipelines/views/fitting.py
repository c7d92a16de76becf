"""The arithmetic of fitting an image to an input size. It needs no Keras, for the server."""

import numpy as np
from numpy.typing import ArrayLike

from scaleproof.shapes import Fit, Shape

_LARGEST_CANVAS = 8
"""In input sizes. A closer look covers at least an eighth of the image, so needs no more."""


def canvas(size: ArrayLike, shape: Shape, fit: Fit) -> tuple[int, int]:
    """The input size, enlarged until fitting a photo of this `size` to it loses no resolution."""
    factors = _reduction(size, shape, fit)
    factors = np.maximum(factors * min(_LARGEST_CANVAS / factors.max(), 1), 1)
    height, width = np.rint(factors * shape[:2]).astype(int).tolist()
    return height, width


def after_fit(box: ArrayLike, size: ArrayLike, shape: Shape, fit: Fit) -> np.ndarray:
    """From shares of an image of this `size` to shares of it once fitted. A crop may cut it."""
    extent = np.divide(size, shape[:2]) / _reduction(size, shape, fit)
    return np.clip((np.asarray(box) - 0.5) * np.tile(extent[::-1], 2) + 0.5, 0, 1)


def _reduction(size: ArrayLike, shape: Shape, fit: Fit) -> np.ndarray:
    """How many times smaller the height and the width become."""
    factors = np.divide(size, shape[:2])
    return np.ones(2) * {"stretch": factors, "crop": factors.min(), "pad": factors.max()}[fit]
