"""Running a small pretrained network over every pixel of a photo, at every octave."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.scan.pyramid import LEVELS, Pyramid, each_of

STRIDE = 16
CELL_CENTRE = 6.0
"""Where a cell's features are centred, in pixels from the cell's corner."""
EXCLUDED = -1e4
"""The score of padding."""
_STRIP_PIXELS, _OVERLAP = 1_250_000, 48
_SMALLEST_LEVEL = 48

Ranking = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From features (batch, rows, columns, width) and places (rows, columns, 4) to one or more scores
for each cell, and their values. A place is x, y, the level's factor, and 1 if the cell is not at
the photo's edge."""


class CellScanner(Composite, keras.layers.Layer):
    """Ranks the cells of all levels. Large photos are scanned in strips, which bounds the memory.

    Args:
        backbone: From pixels to feature maps at strides 8 and 16. It must be convolutional.
    """

    octaves = 1
    """From one level that it scans to the next."""

    def __init__(self, backbone: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.backbone = backbone
        fine, *coarse = (shape[-1] for shape in backbone.output_shape)
        self.width = 4 * fine + sum(coarse)

    def features(self, pixels: Tensor) -> Tensor:
        """(batch, rows, columns, width): a cell has four places of stride 8, and one of 16."""
        fine, *coarse = self.backbone(ops.cast(pixels, "float32"), training=False)
        (_, rows, columns, _), depth = ops.shape(coarse[0]), fine.shape[-1]
        fine = ops.pad(fine, ((0, 0), (0, 1), (0, 1), (0, 0)))[:, : 2 * rows, : 2 * columns]
        fine = ops.transpose(ops.reshape(fine, (-1, 2, columns, 2 * depth)), (0, 2, 1, 3))
        return ops.concatenate([ops.reshape(fine, (-1, rows, columns, 4 * depth)), *coarse], -1)

    def best_cells(self, images: Tensor, rank: Ranking, count: int, width: int) -> Tensor:
        """(batch, count, 1 + width): the highest scores of all levels, each with its values."""
        pyramid = Pyramid(images)
        heights, widths = pyramid.heights, pyramid.widths
        steps = ops.maximum(_STRIP_PIXELS // STRIDE // widths, 8) * STRIDE
        is_large = ops.maximum(heights, widths) >= _SMALLEST_LEVEL // self.octaves
        is_used = ops.logical_and(
            ops.logical_or(is_large, ops.arange(LEVELS) < 1),
            ops.array(np.arange(LEVELS) % self.octaves == 0),
        )
        strips = (heights + steps - 1) // steps * ops.cast(is_used, "int32")
        ends = ops.cumsum(strips)

        def scanned(number: Tensor) -> Tensor:
            level = ops.sum(ops.cast(ends <= number, "int32"))
            height, step = ops.take(heights, level), ops.take(steps, level)
            start = (number - ops.take(ends - strips, level)) * step
            top = ops.maximum(start - _OVERLAP, 0)
            bottom = ops.minimum(start + step + _OVERLAP, height)
            features = self.features(pyramid.rows(level, top, bottom))
            (batch, rows, columns, _), factor = (
                ops.shape(features),
                2.0 ** ops.cast(level, "float32"),
            )
            y = (top + ops.arange(rows, dtype="int32") * STRIDE)[:, None]
            x = ops.arange(columns, dtype="int32")[None] * STRIDE
            x, y = x + 0 * y, y + 0 * x
            room = ops.minimum(ops.take(widths, level) - x, height - y) - STRIDE
            is_inner = ops.cast(ops.minimum(ops.minimum(x, y), room) > 0, "float32")
            centres = [(ops.cast(each, "float32") + CELL_CENTRE) * factor for each in (x, y)]
            places = ops.stack([*centres, ops.ones_like(is_inner) * factor, is_inner], axis=-1)
            scores, values = rank(features, places)
            is_own = ops.logical_and(y[:, :1] >= start, y[:, :1] < start + step)
            scores = ops.where(is_own, ops.reshape(scores, (batch, rows, -1)), EXCLUDED)
            scores = ops.pad(
                ops.reshape(scores, (batch, -1)), ((0, 0), (0, count)), "constant", EXCLUDED
            )
            values = ops.pad(ops.reshape(values, (batch, -1, width)), ((0, 0), (0, count), (0, 0)))
            return highest(scores, values, count)

        batch = ops.shape(images)[0]
        found = each_of(scanned, ends[-1], (batch, count, 1 + width))
        found = ops.reshape(ops.transpose(found, (1, 0, 2, 3)), (batch, -1, 1 + width))
        return highest(found[..., 0], found[..., 1:], count)


def highest(scores: Tensor, values: Tensor, count: int) -> Tensor:
    """From (batch, n) and (batch, n, width) to the highest, as (batch, count, 1 + width)."""
    best, positions = ops.top_k(scores, count)
    (batch, length), width = ops.shape(scores), values.shape[-1]
    positions = positions + ops.arange(batch, dtype="int32")[:, None] * length
    chosen = ops.take(ops.reshape(values, (-1, width)), positions, axis=0)
    return ops.reshape(ops.concatenate([best[..., None], chosen], axis=-1), (-1, count, 1 + width))


def unsuppressed(overlap: Tensor) -> Tensor:
    """Cluster-NMS (Zheng et al. 2021): a box goes if a better one that stays overlaps it.

    From booleans (..., n, n) for boxes in order, the best first, to 1 or 0 for each.
    """
    order = ops.arange(ops.shape(overlap)[-1], dtype="int32")
    covers = ops.cast(ops.logical_and(overlap, order[:, None] > order), "float32")
    stays = ops.ones_like(covers[..., :1])
    for _ in range(4):
        stays = ops.relu(1 - ops.matmul(covers, stays))
    return stays[..., 0]
