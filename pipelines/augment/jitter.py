"""Scale jitter, for the input pipeline and for the `RandomPlacement` layer, on any back end.

An image is resized to a whole number of pixels and laid on the output's grid, as the test
protocols do it. That is linear along each axis, so a whole batch takes two matrix products.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from scaleproof.images.resampling import cubic_weights, resample

Tensor = Any


class Draws(NamedTuple):
    """Uniform random numbers from 0 to 1. Each field has shape (n,)."""

    zoom: Tensor
    shift_down: Tensor
    shift_across: Tensor
    mirror: Tensor
    fill: Tensor
    off_centre: Tensor
    down: Tensor
    across: Tensor
    unzoomed: Tensor


def jitter(
    pixels: Tensor,
    size: tuple[int, int],
    draws: Draws,
    colours: Tensor,
    roll: Tensor,
    *,
    zoom: Sequence[float],
    fills: Sequence[str],
    off_centre: float,
    unzoomed: float,
    shift: float = 0.0,
    mirror: bool = False,
    backdrops: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Turn float32 (n, H, W, c) into (n, *size, c), and return each image's placement too.

    A placement (n, 3) is an image's zoom, then how far its centre is below and to the right of
    the output's, as shares of the output's height and width. At zoom 1 the whole image fills the
    output. The keywords are `Augmentation`'s.

    Args:
        colours: (n, c), for the images whose fill is "colour".
        roll: Two shares of the size, by which "clutter" is rolled down and across.
        backdrops: That clutter, of the shape of `pixels`. The default is each image's neighbour.
    """
    factor = zoom[0] * ops.exp(draws.zoom * math.log(zoom[1] / zoom[0]))
    factor = ops.where(draws.unzoomed < unzoomed, 1.0, factor)

    def has_fill(name: str) -> Tensor:
        matches = ops.array([float(fill == name) for fill in fills])
        return ops.take(matches, _pick(draws.fill, len(fills))) > 0

    def along(axis: int, place: Tensor, moved: Tensor) -> tuple[Tensor, Tensor]:
        place = ops.where(draws.off_centre < off_centre, 2 * place - 1, 0.0)
        furthest = round(shift * size[axis])  # whole pixels, so that shifting blurs nothing
        moved = _pick(moved, 2 * furthest + 1) - furthest
        stored = pixels.shape[1 + axis]
        return _axis_weights(stored, size[axis], factor, place, moved, has_fill("mirror"))

    rows, below = along(0, draws.down, draws.shift_down)
    columns, beside = along(1, draws.across, draws.shift_across)
    if mirror:
        columns = ops.where(draws.mirror[:, None, None] < 0.5, ops.flip(columns, 1), columns)
        beside = ops.where(draws.mirror < 0.5, -beside, beside)
    # Weights sum to 1 on the image and to 0 around it, so subtracting the colour before the
    # products and adding it after them paints only the border. Whole rows broadcast faster.
    colours = ops.where(has_fill("colour")[:, None], colours, 0.0)[:, None, None]
    before, after = (ops.tile(colours, (1, 1, width, 1)) for width in (pixels.shape[2], size[1]))
    result = resample(pixels - before, rows[:, None], columns[:, None], size, ops) + after
    if "clutter" in fills:
        covered = ops.sum(rows, -1)[:, :, None] * ops.sum(columns, -1)[:, None]
        behind = ops.logical_and(covered < 0.5, has_fill("clutter")[:, None, None])
        backdrops = ops.roll(pixels, 1, axis=0) if backdrops is None else backdrops
        result = ops.where(behind[..., None], _rolled(backdrops, size, roll), result)
    return result, ops.stack([factor, below, beside], axis=1)


def _rolled(backdrops: Tensor, size: tuple[int, int], roll: Tensor) -> Tensor:
    """At `size`, and rolled so that each one's own subject is split by the edges."""
    if tuple(backdrops.shape[1:3]) != tuple(size):
        one, zero = ops.ones((1,)), ops.zeros((1,))
        rows, columns = (
            _axis_weights(stored, length, one, zero, zero, zero > 0)[0][None]
            for stored, length in zip(backdrops.shape[1:3], size, strict=True)
        )
        backdrops = resample(backdrops, rows, columns, size, ops)
    for axis, length in enumerate(size):
        places = ops.arange(length) - ops.cast(roll[axis] * length, "int32")
        backdrops = ops.take(backdrops, ops.mod(places, length), axis=1 + axis)
    return backdrops


def _pick(draw: Tensor, choices: int) -> Tensor:
    return ops.minimum(ops.cast(draw * choices, "int32"), choices - 1)


def _axis_weights(
    stored: int, length: int, zoom: Tensor, place: Tensor, shift: Tensor, mirrored: Tensor
) -> tuple[Tensor, Tensor]:
    """Along one axis, the resampling weights (n, length, stored).

    Also how far the image's centre is from the output's, as a share of `length`. A `place` runs
    from -1 to 1, where 0 is the centre.
    """
    resized = ops.maximum(ops.round(zoom * length), 1)[:, None]
    slack = length - resized
    start = ops.trunc(slack / 2) + ops.round(place[:, None] * slack / 2)
    start = start + ops.cast(shift[:, None], "float32")
    position = ops.arange(length, dtype="float32") - start
    shown = ops.logical_or(ops.logical_and(position >= 0, position < resized), mirrored[:, None])
    position = ops.mod(position, 2 * resized)
    position = ops.minimum(position, 2 * resized - 1 - position)
    step = stored / resized
    centre = (position + 0.5) * step - 0.5
    distances = ops.arange(stored, dtype="float32") - centre[..., None]
    distances = distances / ops.maximum(step, 1)[..., None]
    weights = cubic_weights(distances, ops, ops.cast(shown, "float32"))
    return weights, (2 * start - slack)[:, 0] / (2 * length)
