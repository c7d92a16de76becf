"""The product's test views of square images, in NumPy."""

import numpy as np

from pipelines.views.protocols import View
from scaleproof.images.resampling import cubic_weights

_PADDING = {"black": "constant", "mirror": "symmetric", "smear": "edge"}


def viewed(images: np.ndarray, side: int, view: View = View()) -> np.ndarray:  # noqa: B008
    """As `pipelines.views.geometry.view_images`, from uint8 (n, s, s, c) to (n, side, side, c)."""
    images = _cropped(images, round(images.shape[1] * view.keep))
    images = _cropped(_resized(images, round(side * view.zoom)), side)
    margin = side - images.shape[1]
    both = (margin // 2, margin - margin // 2)
    return np.pad(images, [(0, 0), both, both, (0, 0)], _PADDING[view.fill])


def resizing_matrix(stored: int, length: int) -> np.ndarray:
    """Antialiased bicubic weights (length, stored)."""
    step = stored / length
    distances = np.arange(stored) + 0.5 - (np.arange(length)[:, None] + 0.5) * step
    return cubic_weights(distances / max(step, 1), np).astype(np.float32)


def _resized(images: np.ndarray, side: int) -> np.ndarray:
    if side == images.shape[1]:
        return images
    weights = resizing_matrix(images.shape[1], side)

    def resized(part: np.ndarray) -> np.ndarray:
        planes = weights @ np.ascontiguousarray(np.moveaxis(part, 3, 1), np.float32) @ weights.T
        return np.moveaxis(planes.clip(0, 255).round().astype(np.uint8), 1, 3)

    return np.concatenate([resized(images[at : at + 256]) for at in range(0, len(images), 256)])


def _cropped(images: np.ndarray, side: int) -> np.ndarray:
    start = max(images.shape[1] - side, 0) // 2
    return images[:, start : start + side, start : start + side]
