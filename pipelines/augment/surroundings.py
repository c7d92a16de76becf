"""An object's surroundings in one small image, and training windows cut from that.

Pixels far from the object appear only in wide windows, which shrink them. A record is therefore
warped by sinh: sharp at the object and coarser outwards, it needs three input sizes in place of
eight. The unit of distance is the side of the object's window at scale 100.
"""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from keras import ops

from pipelines.examples import Batch
from pipelines.settings import Augmentation
from pipelines.views.scenes import boxes_of, longer_sides
from scaleproof.boxes import MARGIN
from scaleproof.images.resampling import cubic_weights, resample

ENLARGEMENT = 3
"""A record's side, in input sizes."""
_REACH, _SHARP = 4.0, 0.45
_STEEPNESS = float(np.arcsinh(_REACH / _SHARP))


def photo_extents(rows: pd.DataFrame) -> list[tuple[float, ...]]:
    """How far each photo's left, top, right and bottom edges are from the object's centre."""
    boxes, sides = boxes_of(rows), MARGIN * longer_sides(rows)[:, None]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    edges = np.hstack([-centres, rows[["width", "height"]].to_numpy() - centres]) / sides
    return [*map(tuple, edges.tolist())]


def surroundings(example: Batch) -> Batch:
    """Warp the `image` around its `box` to uint8 of `size`. Beyond the photo, its edge repeats."""
    photo, box, size = example["image"], example["box"], example["size"]
    side, (across, down) = MARGIN * (box[2:] - box[:2]).max(), (box[:2] + box[2:]) / 2
    rows, columns = (side * _SHARP * np.sinh(_STEEPNESS * np.linspace(-1, 1, n + 1)) for n in size)
    left, right = max(int(across + 1.2 * columns[0]) - 2, 0), int(across + 1.2 * columns[-1]) + 3
    pixels = _resampled(photo[:, left:right], down + rows).swapaxes(0, 1)
    pixels = _resampled(pixels, across - left + columns).swapaxes(0, 1)
    return example | {"image": np.rint(pixels.clip(0, 255)).astype(np.uint8)}


def _resampled(pixels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Along the first axis, a few output rows at a time, so that a huge photo is never copied."""
    centres = ((edges[1:] + edges[:-1]) / 2 - 0.5).clip(0, len(pixels) - 1).astype(np.float32)
    reaches, parts = np.maximum(np.diff(edges), 1).astype(np.float32), []
    for start in range(0, len(centres), 48):
        centre, reach = centres[start : start + 48, None], reaches[start : start + 48, None]
        first, last = max(int((centre - 2 * reach).min()), 0), int((centre + 2 * reach).max()) + 2
        rows = pixels[first:last]
        distances = (np.arange(first, first + len(rows), dtype="f") - centre) / reach
        parts.append(cubic_weights(distances, np) @ rows.reshape(len(rows), -1))
    return np.concatenate(parts).reshape(len(centres), *pixels.shape[1:])


def scene_windows(
    batch: Batch, size: tuple[int, int], settings: Augmentation, draws: tf.Tensor
) -> Batch:
    """As `jitter`, but a shrunk object shows its real surroundings. `draws` is (7, n), 0 to 1.

    Returns each `image`, its `placement`, and the `bounds` of its box in shares of the image.
    """
    zoom_draw, unzoomed, mirror = tf.unstack(draws[:3])
    extents = batch["box"][:, 2:] - batch["box"][:, :2]
    halves = extents / (2 * MARGIN * tf.reduce_max(extents, 1, keepdims=True))
    first, last = batch["photo_extent"][:, :2], batch["photo_extent"][:, 2:]
    smallest = tf.fill(tf.shape(zoom_draw), float(settings.zoom[0]))
    if settings.zoom[0] < 1:  # as far out as the photo allows
        smallest = tf.clip_by_value(1 / tf.reduce_min(last - first, 1), settings.scene_zoom, 1)
    zoom = smallest * (tf.maximum(settings.zoom[1], smallest) / smallest) ** zoom_draw
    zoom = tf.where(unzoomed < settings.unzoomed, 1.0, zoom)[:, None]
    sides = tf.minimum(1 / zoom, last - first)
    lowest, highest = (tf.maximum(first, -_REACH) + sides / 2, tf.minimum(last, _REACH) - sides / 2)
    slack = tf.where(zoom < 1, tf.maximum(sides / 2 - halves, 0), 0.0)
    low, high = (tf.clip_by_value(end, lowest, highest) for end in (-slack, slack))
    shifts = (2 * tf.transpose(draws[5:]) - 1) * settings.shift * sides
    centres = low + tf.transpose(draws[3:5]) * (high - low) + shifts
    centres = tf.clip_by_value(centres, lowest, highest)

    _, height, width, _ = batch["image"].shape
    rows = _axis_weights(height, size[0], centres[:, 1:], sides[:, 1:])
    columns = _axis_weights(width, size[1], centres[:, :1], sides[:, :1])
    beside, below = tf.unstack(-centres / sides, axis=1)
    if settings.mirror:
        columns = tf.where(mirror[:, None, None] < 0.5, columns[:, ::-1], columns)
        beside = tf.where(mirror < 0.5, -beside, beside)
    pixels = tf.cast(batch["image"], tf.float32)
    images = resample(pixels, rows[:, None], columns[:, None], size, ops)
    middles = tf.stack([beside, below], axis=1) + 0.5
    return {
        "image": tf.clip_by_value(images, 0, 255),
        "placement": tf.stack([zoom[:, 0], below, beside], axis=1),
        "bounds": tf.concat([middles - halves / sides, middles + halves / sides], axis=1),
    }


def _axis_weights(stored: int, length: int, centres: Any, sides: Any) -> tf.Tensor:
    """The weights (n, length, stored) that cut windows out of the warped records along one axis."""
    distances = centres + sides * tf.linspace(-0.5, 0.5, length + 1)
    edges = (tf.asinh(distances / _SHARP) / _STEEPNESS + 1) * stored / 2
    middles = (edges[:, 1:, None] + edges[:, :-1, None]) / 2 - 0.5
    reaches = tf.maximum(edges[:, 1:, None] - edges[:, :-1, None], 1)
    return cubic_weights((tf.range(stored, dtype=tf.float32) - middles) / reaches, ops)
