"""Random mirroring, shifting and zooming of training batches.

An image is resized to a whole number of pixels and laid on the output's grid, as the test
protocols do it. All of that is linear along each axis, so a batch takes two batched matrix
products, whatever was drawn for each image.
"""

import math

import tensorflow as tf

from pipelines.settings import Augmentation


def augment(
    images: tf.Tensor,
    size: tuple[int, int],
    settings: Augmentation,
    seed: tf.Tensor,
    share: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Turn uint8 (n, H, W, c) into float32 (n, *size, c), from 0 to 255, and say where each lies.

    A placement (n, 3) is an image's zoom, then how far its centre is below and to the right of
    the output's, as shares of the output's height and width.

    The result depends only on the arguments; `seed` is two integers. At zoom 1 the whole stored
    image fills the output, so images stored larger than `size` keep their detail when zoomed in.
    If the images are those that the mask `share` picks from a larger batch, each changes as it
    would in that batch, except that clutter comes from the images at hand.
    """
    pixels = tf.cast(images, tf.float32)
    _, stored_height, stored_width, channels = pixels.shape
    height, width = size
    moves = settings.mirror or settings.shift > 0 or settings.zoom != (1, 1)
    if not moves and (stored_height, stored_width) == (height, width):
        return pixels, tf.tile([[1.0, 0.0, 0.0]], (tf.shape(pixels)[0], 1))

    count = tf.shape(pixels if share is None else share)[0]
    draws = tf.random.stateless_uniform((5 + channels, count), seed)
    places = tf.random.stateless_uniform((4, count), tf.random.fold_in(seed, 1))
    if share is not None:
        draws, places = (tf.boolean_mask(each, share, axis=1) for each in (draws, places))
    # From -1 to 1 along each axis, where 0 is the centre.
    place = tf.where(places[0] < settings.off_centre, 2 * places[1:3] - 1, 0.0)
    zoom_draw, down, across, mirror_draw, fill_draw = tf.unstack(draws[:5])
    smallest, largest = settings.zoom
    zoom = smallest * tf.exp(zoom_draw * math.log(largest / smallest))
    zoom = tf.where(places[3] < settings.unzoomed, 1.0, zoom)
    fill = tf.gather(settings.fills, _pick(fill_draw, len(settings.fills)))
    colour = 255 * tf.transpose(draws[5:]) * tf.cast(fill == "colour", tf.float32)[:, None]

    rows, below = _axis_weights(
        stored_height, height, zoom, place[0], _shift(down, height, settings), fill
    )
    columns, beside = _axis_weights(
        stored_width, width, zoom, place[1], _shift(across, width, settings), fill
    )
    if settings.mirror:
        columns = tf.where(mirror_draw[:, None, None] < 0.5, columns[:, ::-1], columns)
        beside = tf.where(mirror_draw < 0.5, -beside, beside)
    placements = tf.stack([zoom, below, beside], axis=1)

    # Weights sum to 1 on the image and to 0 around it, so taking the colour off before the
    # products and adding it after them paints the border and nothing else.
    colour = colour[:, :, None, None]
    planes = tf.transpose(pixels, (0, 3, 1, 2)) - colour
    planes = tf.matmul(tf.matmul(rows[:, None], planes), columns[:, None], transpose_b=True)
    result = tf.clip_by_value(tf.transpose(planes + colour, (0, 2, 3, 1)), 0, 255)
    if "clutter" not in settings.fills:
        return result, placements
    covered = tf.reduce_sum(rows, -1)[:, :, None] * tf.reduce_sum(columns, -1)[:, None]
    behind = (covered < 0.5) & (fill == "clutter")[:, None, None]
    return tf.where(behind[..., None], _backdrops(pixels, size, seed), result), placements


def _backdrops(pixels: tf.Tensor, size: tuple[int, int], seed: tf.Tensor) -> tf.Tensor:
    """Each image's neighbour, rolled so far that its own subject is cut apart."""
    shares = tf.random.stateless_uniform((2,), tf.random.fold_in(seed, 2), 0.25, 0.75)
    down, across = tf.unstack(tf.cast(shares * list(pixels.shape[1:3]), tf.int32))
    return tf.roll(pixels, [1, down, across], axis=[0, 1, 2])[:, : size[0], : size[1]]


def _pick(draw: tf.Tensor, choices: int) -> tf.Tensor:
    return tf.minimum(tf.cast(draw * choices, tf.int32), choices - 1)


def _shift(draw: tf.Tensor, length: int, settings: Augmentation) -> tf.Tensor:
    """Whole pixels, so that shifting blurs nothing."""
    furthest = round(settings.shift * length)
    return _pick(draw, 2 * furthest + 1) - furthest


def _axis_weights(
    stored: int, length: int, zoom: tf.Tensor, place: tf.Tensor, shift: tf.Tensor, fill: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Along one axis, each output pixel's share of each stored pixel, (n, length, stored).

    Also how far the image's centre is from the output's, as a share of `length`.
    """
    resized = tf.maximum(tf.cast(tf.round(zoom * length), tf.int32), 1)[:, None]
    slack = length - resized
    wander = tf.cast(tf.round(place[:, None] * tf.cast(slack, tf.float32) / 2), tf.int32)
    start = tf.truncatediv(slack, 2) + wander + shift[:, None]
    position = tf.range(length) - start
    shown = ((position >= 0) & (position < resized)) | (fill == "mirror")[:, None]
    position %= 2 * resized
    position = tf.minimum(position, 2 * resized - 1 - position)

    step = stored / tf.cast(resized, tf.float32)
    centre = (tf.cast(position, tf.float32) + 0.5) * step - 0.5
    # Widening the kernel by the step when shrinking is what antialiases.
    reach = tf.maximum(step, 1)[..., None]
    weights = _cubic((tf.range(stored, dtype=tf.float32) - centre[..., None]) / reach)
    weights *= (tf.cast(shown, tf.float32) / tf.reduce_sum(weights, axis=-1))[..., None]
    return weights, tf.cast(2 * start - slack, tf.float32)[:, 0] / (2 * length)


def _cubic(distance: tf.Tensor) -> tf.Tensor:
    """Keys's kernel with a = -0.5."""
    t = tf.minimum(tf.abs(distance), 2)
    return tf.where(t < 1, (1.5 * t - 2.5) * t * t + 1, 0.5 * (1 - t) * tf.square(t - 2))
