"""Random mirroring, shifting and zooming of training batches, as a function of a seed."""

import numpy as np
import tensorflow as tf

from pipelines.augment.jitter import Draws, jitter
from pipelines.augment.surroundings import scene_windows
from pipelines.examples import Batch
from pipelines.settings import Augmentation

DRAWS = 14
"""Random numbers for each image: the `Draws`, two that roll its clutter, and three for a colour."""
_ROLL, _COLOUR = slice(9, 11), slice(11, None)


def augment_batch(
    batch: Batch,
    size: tuple[int, int],
    settings: Augmentation,
    seed: tf.Tensor,
    share: tf.Tensor | None = None,
) -> Batch:
    """The batch with its `image` changed at random, and each image's `placement`.

    Images go from uint8 (n, H, W, c) to float32 (n, *size, c), from 0 to 255. `seed` is two
    integers. If the images are those that the mask `share` picks from a larger batch, each changes
    as it would in that batch, except that clutter comes only from these images.
    """
    count = tf.shape(batch["image"] if share is None else share)[0]
    draws = seeded_draws(seed, count, batch["image"].shape[3], "photo_extent" in batch)
    draws = draws if share is None else tf.boolean_mask(draws, share, axis=1)
    return augmented(batch, size, settings, draws)


def seeded_draws(seed: tf.Tensor, count: tf.Tensor | int, channels: int, scenes: bool) -> tf.Tensor:
    """(up to `DRAWS`, count). Resuming a stored run depends on each number's place."""
    if scenes:
        return tf.random.stateless_uniform((7, count), seed)
    first = tf.random.stateless_uniform((5 + channels, count), seed)
    places = tf.random.stateless_uniform((4, count), tf.random.fold_in(seed, 1))
    roll = tf.random.stateless_uniform((2, 1), tf.random.fold_in(seed, 2))
    return tf.concat([first[:5], places, tf.tile(roll, (1, count)), first[5:]], axis=0)


def augmented(
    batch: Batch, size: tuple[int, int], settings: Augmentation, draws: tf.Tensor
) -> Batch:
    """`augment_batch` by given `draws` (`DRAWS`, n). A `backdrop` in the batch is the clutter."""
    if "photo_extent" in batch:
        return batch | scene_windows(batch, size, settings, draws[:7])
    pixels = tf.cast(batch["image"], tf.float32)
    changes = settings.mirror or settings.shift > 0 or settings.zoom != (1, 1)
    if not changes and pixels.shape[1:3] == size:
        unmoved = tf.tile([[1.0, 0.0, 0.0]], (tf.shape(pixels)[0], 1))
        return batch | {"image": pixels, "placement": unmoved}

    named = Draws(*tf.unstack(draws[: _ROLL.start]))
    colours = 255 * tf.transpose(draws[_COLOUR][: pixels.shape[3]])
    names = ("zoom", "fills", "off_centre", "unzoomed", "shift", "mirror")
    moves = {name: getattr(settings, name) for name in names}
    if "backdrop" in batch:
        moves["backdrops"] = tf.cast(batch["backdrop"], tf.float32)
    images, placements = jitter(pixels, size, named, colours, draws[_ROLL, 0] / 2 + 0.25, **moves)
    return batch | {"image": tf.clip_by_value(images, 0, 255), "placement": placements}


def has_clutter(settings: Augmentation, draws: np.ndarray) -> np.ndarray:
    """Which images get that fill, by their float32 `draws` (`DRAWS`, n)."""
    picks = (draws[Draws._fields.index("fill")] * len(settings.fills)).astype(int)
    return np.take(settings.fills, picks, mode="clip") == "clutter"
