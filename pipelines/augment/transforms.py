"""Random mirroring, shifting and zooming of training batches, as a function of a seed."""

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
    """The batch with its `image` changed at random, and each image's `placement`.

    Images go from uint8 (n, H, W, c) to float32 (n, *size, c), from 0 to 255. `seed` is two
    integers. If the images are those that the mask `share` picks from a larger batch, each changes
    as it would in that batch, except that clutter comes only from these images.
    """

    def uniform(count: int, seed: tf.Tensor) -> tf.Tensor:
        """(count, images), drawn for the whole batch and then masked by `share`."""
        shape = (count, tf.shape(batch["image"] if share is None else share)[0])
        draws = tf.random.stateless_uniform(shape, seed)
        return draws if share is None else tf.boolean_mask(draws, share, axis=1)

    if "photo_extent" in batch:
        return batch | scene_windows(batch, size, settings, uniform(7, seed))
    pixels = tf.cast(batch["image"], tf.float32)
    changes = settings.mirror or settings.shift > 0 or settings.zoom != (1, 1)
    if not changes and pixels.shape[1:3] == size:
        unmoved = tf.tile([[1.0, 0.0, 0.0]], (tf.shape(pixels)[0], 1))
        return batch | {"image": pixels, "placement": unmoved}

    draws, places = uniform(5 + pixels.shape[3], seed), uniform(4, tf.random.fold_in(seed, 1))
    named = Draws(*tf.unstack(draws[:5]), *tf.unstack(places))
    roll = tf.random.stateless_uniform((2,), tf.random.fold_in(seed, 2), 0.25, 0.75)
    colours = 255 * tf.transpose(draws[5:])
    names = ("zoom", "fills", "off_centre", "unzoomed", "shift", "mirror")
    moves = {name: getattr(settings, name) for name in names}
    images, placements = jitter(pixels, size, named, colours, roll, **moves)
    return batch | {"image": tf.clip_by_value(images, 0, 255), "placement": placements}
