"""The one resize: fit to the input size, rescale, crop and fill.

Records and exports both run these TensorFlow operations, so a file gives the same pixels in both.
Where a margin is odd, its extra pixel is at the bottom or on the right.
"""

import tensorflow as tf

from pipelines.views.protocols import View
from scaleproof.shapes import Fit


def fit_images(images: tf.Tensor, size: tuple[int, int], fit: Fit) -> tf.Tensor:
    """Bring uint8 (n, H, W, c) to (n, *size, c). Images of that size come back untouched."""
    return view_images(images, size, fit, View())


def view_images(images: tf.Tensor, size: tuple[int, int], fit: Fit, view: View) -> tf.Tensor:
    """Show uint8 (n, H, W, c) at (n, *size, c), resampling the original pixels only once."""
    images = tf.convert_to_tensor(images, tf.uint8)
    batch, channels = images.shape[0], images.shape[3]
    original = tf.cast(tf.shape(images)[1:3], tf.float64)
    target = tf.constant(size, tf.float64)
    choose = {"crop": tf.reduce_max, "pad": tf.reduce_min, "stretch": tf.identity}[fit]
    factor = choose(target / original) / view.keep

    # Cropping first keeps the work bounded, however long and thin the image is.
    images = _crop(images, _pixels(target / factor))
    content = tf.minimum(tf.round(original * factor), target)
    images = _resize(images, _pixels(content * view.zoom))
    if view.zoom > 1:
        images = _crop(images, tf.constant(size))
    if view.zoom < 1 and view.fill in ("mirror", "smear"):
        # Add a padded image's black bars first, so that they are mirrored or smeared too.
        images = _pad(images, _pixels(target * view.zoom), "CONSTANT")
        if view.fill == "mirror":
            images = _pad(images, tf.constant(size), "SYMMETRIC")
        else:
            images = _smear(images, size)
    elif view.zoom < 1 or fit == "pad":
        images = _pad(images, tf.constant(size), "CONSTANT")
    return tf.ensure_shape(images, (batch, *size, channels))


def _pixels(size: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.cast(tf.round(size), tf.int32), 1)


def _resize(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    def resample() -> tf.Tensor:
        resized = tf.image.resize(images, size, "bicubic", antialias=True)
        # Bicubic overshoots at edges, and a bare cast would wrap white around to black.
        return tf.cast(tf.round(tf.clip_by_value(resized, 0, 255)), tf.uint8)

    return tf.cond(tf.reduce_all(tf.shape(images)[1:3] == size), lambda: images, resample)


def _crop(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    start = tf.maximum(tf.shape(images)[1:3] - size, 0) // 2
    stop = start + size
    return images[:, start[0] : stop[0], start[1] : stop[1]]


def _smear(images: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Repeat the edge pixels outwards, for which `tf.pad` has no mode."""
    for axis, length in enumerate(size, start=1):
        own = tf.shape(images)[axis]
        nearest = tf.clip_by_value(tf.range(length) - (length - own) // 2, 0, own - 1)
        images = tf.gather(images, nearest, axis=axis)
    return images


def _pad(images: tf.Tensor, size: tf.Tensor, mode: str) -> tf.Tensor:
    margin = size - tf.shape(images)[1:3]
    before, after = margin // 2, margin - margin // 2
    return tf.pad(images, [[0, 0], [before[0], after[0]], [before[1], after[1]], [0, 0]], mode)
