"""Resizing whole images, to bound the memory that a model needs."""

import math

import numpy as np
from PIL import Image

from scaleproof.images.flatten import as_image

_MOST_PIXELS = 2**24
MOST_SCANNED_PIXELS = 8192 * 6144
"""What cameras call 50 megapixels."""


def bounded(pixels: np.ndarray, scans: bool = False) -> np.ndarray:
    """An image (H, W, c) as it is or, past 16 megapixels, averaged by a whole factor to below that.

    This bounds the memory of a model that reads original pixels. One that `scans` gets up to 50.
    """
    if scans:
        return rescaled(pixels, 1)
    factor = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _MOST_PIXELS))
    return pixels if factor == 1 else np.atleast_3d(np.asarray(as_image(pixels).reduce(factor)))


def rescaled(pixels: np.ndarray, factor: float) -> np.ndarray:
    """A whole image (H, W, c) with its sides times `factor`, but of at most 50 megapixels."""
    height, width, _ = pixels.shape
    size = np.rint([factor * width, factor * height])
    if size.prod() > MOST_SCANNED_PIXELS:
        size = np.floor(size * math.sqrt(MOST_SCANNED_PIXELS / size.prod()))
    columns, rows = np.maximum(size, 1).astype(int).tolist()
    if (rows, columns) == (height, width):
        return pixels
    resized = as_image(pixels).resize((columns, rows), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(resized))
