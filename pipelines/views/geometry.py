"""`scaleproof.images.geometry` as TensorFlow operations, for records, scoring and exports."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from pipelines.views.protocols import View
from scaleproof.images import geometry
from scaleproof.shapes import Fit


def fit_images(images: tf.Tensor, size: tuple[int, int], fit: Fit) -> tf.Tensor:
    """Bring uint8 (n, H, W, c) to (n, *size, c). Images of that size come back untouched."""
    return view_images(images, size, fit, View())


def view_images(images: tf.Tensor, size: tuple[int, int], fit: Fit, view: View) -> tf.Tensor:
    """Show uint8 (n, H, W, c) at (n, *size, c), resampling the original pixels only once."""
    images = tf.convert_to_tensor(images, tf.uint8)
    shown = geometry.view_images(images, size, fit, view.keep, view.zoom, view.fill, _TENSORFLOW)
    return tf.ensure_shape(shown, (images.shape[0], *size, images.shape[3]))


def view_array(images: np.ndarray, size: tuple[int, int], fit: Fit, view: View) -> np.ndarray:
    """`view_images` with the same pixels, in one call of TensorFlow in place of dozens."""
    ops = SimpleNamespace(**vars(geometry.NUMPY) | {"resize": _array_resizer(images.shape[3])})
    return geometry.view_images(images, size, fit, view.keep, view.zoom, view.fill, ops)


@cache
def _array_resizer(channels: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    specs = tf.TensorSpec((None, None, None, channels), tf.uint8), tf.TensorSpec((2,), tf.int32)
    graph = tf.function(_resize, autograph=False).get_concrete_function(*specs)
    return lambda images, size: graph(tf.constant(images), tf.constant(size)).numpy()


def _resize(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    def resample() -> tf.Tensor:
        resized = tf.image.resize(images, size, "bicubic", antialias=True)
        # Bicubic overshoots at edges, and a bare cast would wrap white around to black.
        return tf.cast(tf.round(tf.clip_by_value(resized, 0, 255)), tf.uint8)

    return tf.cond(tf.reduce_all(tf.shape(images)[1:3] == size), lambda: images, resample)


_TENSORFLOW = SimpleNamespace(
    shape=tf.shape,
    cast=tf.cast,
    round=tf.round,
    max=tf.reduce_max,
    min=tf.reduce_min,
    maximum=tf.maximum,
    minimum=tf.minimum,
    arange=tf.range,
    take=tf.gather,
    pad=tf.pad,
    resize=_resize,
)
