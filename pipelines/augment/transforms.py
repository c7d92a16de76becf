"""Random mirroring, shifting and zooming of training batches, as a function of a seed."""

from typing import Any

import tensorflow as tf

from pipelines.augment.jitter import Draws, jitter
from pipelines.augment.surroundings import scene_windows
from pipelines.examples import Batch
from pipelines.settings import Augmentation


def augment_batch(
    batch: Batch,
    size: tuple[int, int],
    settings: Augmentation,
    seed: tf.Tensor,
    share: tf.Tensor | None = None,
) -> Batch:
    """The batch with its `image` changed at random, and the `placement` that this gave it."""
    if "photo_extent" not in batch:
        images, placements = augment(batch["image"], size, settings, seed, share)
        return batch | {"image": images, "placement": placements}
    count = tf.shape(batch["image"] if share is None else share)[0]
    draws = tf.random.stateless_uniform((7, count), seed)
    draws = draws if share is None else tf.boolean_mask(draws, share, axis=1)
    return batch | scene_windows(batch, size, settings, tf.ensure_shape(draws, (7, None)))


def augment(
    images: tf.Tensor,
    size: tuple[int, int],
    settings: Augmentation,
    seed: tf.Tensor,
    share: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`jitter` from uint8 (n, H, W, c) to float32 from 0 to 255. `seed` is two integers.

    If the images are those that the mask `share` picks from a larger batch, each changes as it
    would in that batch, except that clutter comes from the images at hand.
    """
    pixels = tf.cast(images, tf.float32)
    changes = settings.mirror or settings.shift > 0 or settings.zoom != (1, 1)
    if not changes and pixels.shape[1:3] == size:
        return pixels, tf.tile([[1.0, 0.0, 0.0]], (tf.shape(pixels)[0], 1))

    count = tf.shape(pixels if share is None else share)[0]
    draws = tf.random.stateless_uniform((5 + pixels.shape[3], count), seed)
    places = tf.random.stateless_uniform((4, count), tf.random.fold_in(seed, 1))
    if share is not None:
        draws, places = (tf.boolean_mask(each, share, axis=1) for each in (draws, places))
    named = Draws(*tf.unstack(draws[:5]), *tf.unstack(places))
    roll = tf.random.stateless_uniform((2,), tf.random.fold_in(seed, 2), 0.25, 0.75)
    colours = 255 * tf.transpose(draws[5:])
    result, placements = jitter(pixels, size, named, colours, roll, **moves(settings))
    return tf.clip_by_value(result, 0, 255), placements


def moves(settings: Augmentation) -> dict[str, Any]:
    names = ("zoom", "fills", "off_centre", "unzoomed", "shift", "mirror")
    return {name: getattr(settings, name) for name in names}
