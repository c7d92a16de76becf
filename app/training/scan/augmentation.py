"""Random windows of the scan's crops."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from app.layers.scan.windows import ScanWindows
from pipelines.augment.mirroring import reason_not_to_mirror
from pipelines.thumbnails import sampled, thumbnails

# Standard deviations: of the log size, the angle, and the shift in half sides of the crop.
_ZOOM, _TURN, _SHIFT = 0.16, 0.08, 0.055
# Of the logs of gamma, each channel's gain, the saturation and the exposure.
_GAMMA, _TINT, _SATURATION, _EXPOSURE = 0.3, 0.08, 0.3, 0.5
_BLURRED = 0.3
"""The share of the windows that are blurred."""


def allowed_flips(
    crops: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, class_names: Sequence[str]
) -> tuple[bool, bool]:
    """Whether objects look the same mirrored from left to right, and upside down.

    `crops` gives the pixels for positions in `labels`.
    """
    chosen = sampled(labels, np.arange(len(labels)))
    images = thumbnails(crops(chosen))
    across, down = (
        reason_not_to_mirror(each, labels[chosen], class_names) is None
        for each in (images, images.swapaxes(2, 3))
    )
    return across, across and down


def augmented(
    windows: ScanWindows, flips: Sequence[bool], crops: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    """From uint8 crops to float32 windows around the middle column's size."""
    count, channels = crops.shape[0], crops.shape[-1]
    zoom, turn, across, down, *signs, gamma, saturation, exposure = tf.unstack(
        tf.random.stateless_normal((9, count), seed)
    )
    step = float(np.median(windows.spans)) * windows.crop_size / windows.size * tf.exp(_ZOOM * zoom)
    x, y = (tf.sign(sign) if flip else 1.0 for sign, flip in zip(signs, flips, strict=True))
    cosine, sine = step * tf.cos(_TURN * turn), step * tf.sin(_TURN * turn)
    middle, half, rows = (windows.size - 1) / 2, windows.crop_size / 2, []
    for a, b, shift in ((x * cosine, -y * sine, across), (x * sine, y * cosine, down)):
        rows += [a, b, half - 0.5 + _SHIFT * half * shift - (a + b) * middle]
    pixels = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.cast(crops, tf.float32),
        transforms=tf.stack([*rows, 0 * zoom, 0 * zoom], axis=1),
        output_shape=(windows.size, windows.size),
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
    tint = tf.random.stateless_normal((count, 1, 1, channels), seed + 1, stddev=_TINT)
    tint += _EXPOSURE * exposure[:, None, None, None]
    draws = tf.random.stateless_uniform((count, 1, 1, 1), seed + 2)
    blurred = tf.nn.avg_pool2d(pixels, 3, 1, "SAME")
    pixels += (blurred - pixels) * tf.maximum(1 - draws / _BLURRED, 0) ** 0.5
    logs = tf.math.log(tf.maximum(pixels / 255, 1e-3))
    logs = logs * tf.exp(_GAMMA * gamma)[:, None, None, None] + tint
    pixels = 255 * tf.exp(tf.minimum(logs, 0))
    grey = tf.reduce_mean(pixels, axis=-1, keepdims=True)
    return grey + (pixels - grey) * tf.exp(_SATURATION * saturation)[:, None, None, None]
