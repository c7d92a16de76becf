"""The one resize: fit to the input size, rescale, crop and fill.

It runs on arrays, or with `pipelines.views.geometry` in TensorFlow's graphs. Their pixels differ
only by rounding. Where a margin is odd, its extra pixel is at the bottom or on the right.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from scaleproof.images.resampling import cubic_weights
from scaleproof.shapes import Fit

Array = Any


def _resize(images: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Antialiased bicubic, rounded once. Pillow rounds twice, or in floats is five times slower."""
    height, width = size.tolist()
    if images.shape[1:3] == (height, width):
        return images
    # Rows come first, so that a large image is never transposed, unless that would enlarge it.
    passes = [(1, height), (2, width)]
    for axis, length in passes if height <= images.shape[1] else reversed(passes):
        images = np.moveaxis(_resampled(np.moveaxis(images, axis, 0), length), 0, axis)
    return np.rint(np.clip(images, 0, 255)).astype(np.uint8, order="C")


def _resampled(lines: np.ndarray, length: int) -> np.ndarray:
    """Along the first axis, a few outputs at a time, since each needs only the inputs near it."""
    step = len(lines) / length
    spread, at_once = max(step, 1), min(max(int(128 / step), 4), 64)
    resampled = np.empty((length, *lines.shape[1:]), np.float32)
    for start in range(0, length, at_once):
        centres = (np.arange(start, min(start + at_once, length)) + 0.5) * step - 0.5
        first = max(int(centres[0] - 2 * spread), 0)
        near = lines[first : int(centres[-1] + 2 * spread) + 1].astype(np.float32, order="C")
        distances = ((centres[:, None] - first - np.arange(len(near))) / spread).astype(np.float32)
        resampled[start : start + at_once] = np.tensordot(cubic_weights(distances, np), near, 1)
    return resampled


NUMPY = SimpleNamespace(
    shape=lambda images: np.array(images.shape),
    cast=np.asarray,
    round=np.round,
    max=np.max,
    min=np.min,
    maximum=np.maximum,
    minimum=np.minimum,
    arange=np.arange,
    take=np.take,
    pad=np.pad,
    resize=_resize,
)


def view_images(
    images: Array,
    size: tuple[int, int],
    fit: Fit,
    keep: float = 1,
    zoom: float = 1,
    fill: str = "black",
    ops: Any = NUMPY,
) -> Array:
    """Show uint8 (n, H, W, c) at (n, *size, c), resampling the original pixels only once.

    `keep`, `zoom` and `fill` are a `View`'s. Without them this only fits the images, and those
    that have the size come back untouched.
    """
    original = ops.cast(ops.shape(images)[1:3], "float64")
    target, sides = (ops.cast(np.array(size), dtype) for dtype in ("float64", "int32"))
    choose = {"crop": ops.max, "pad": ops.min, "stretch": lambda both: both}[fit]
    factor = choose(target / original) / keep

    # Cropping first keeps the work bounded, however long and thin the image is.
    images = _crop(images, _pixels(target / factor, ops), ops)
    content = ops.minimum(ops.round(original * factor), target)
    images = ops.resize(images, _pixels(content * zoom, ops))
    if zoom > 1:
        images = _crop(images, sides, ops)
    if zoom < 1 and fill in ("mirror", "smear"):
        # Add a padded image's black bars first, so that they are mirrored or smeared too.
        images = _pad(images, _pixels(target * zoom, ops), "constant", ops)
        if fill == "mirror":
            return _pad(images, sides, "symmetric", ops)
        return _smear(images, size, ops)
    return _pad(images, sides, "constant", ops) if zoom < 1 or fit == "pad" else images


def _pixels(size: Array, ops: Any) -> Array:
    return ops.maximum(ops.cast(ops.round(size), "int32"), 1)


def _crop(images: Array, size: Array, ops: Any) -> Array:
    start = ops.maximum(ops.shape(images)[1:3] - size, 0) // 2
    stop = start + size
    return images[:, start[0] : stop[0], start[1] : stop[1]]


def _smear(images: Array, size: tuple[int, int], ops: Any) -> Array:
    """Repeat the edge pixels outwards, for which `tf.pad` has no mode."""
    for axis, length in enumerate(size, start=1):
        own = ops.shape(images)[axis]
        nearest = ops.minimum(ops.maximum(ops.arange(length) - (length - own) // 2, 0), own - 1)
        images = ops.take(images, nearest, axis=axis)
    return images


def _pad(images: Array, size: Array, mode: str, ops: Any) -> Array:
    margin = size - ops.shape(images)[1:3]
    before, after = margin // 2, margin - margin // 2
    return ops.pad(images, [[0, 0], [before[0], after[0]], [before[1], after[1]], [0, 0]], mode)
