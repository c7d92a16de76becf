"""A locator that runs a small pretrained network over every pixel of a photo, at every octave."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.looks.locator import Locator, Look
from app.layers.looks.windows import around, size_of
from app.layers.scan.pyramid import LEVELS, Pyramid, each_of

STRIDE = 16
CELL_CENTRE = 6.0
"""Where a cell's features are centred, in pixels from the cell's corner."""
USUAL_SIDE = 41.0
"""The side in pixels that a cell predicts as 0."""
_STRIP_PIXELS, _OVERLAP = 1_250_000, 48
_SMALLEST_LEVEL = 48
_TEMPLATE_GAIN = 8.0
_CANDIDATES = 8
"""Cells for each square that is returned."""
_SAME, _AGREEING = 0.5, 0.2
"""Distances between squares, in their sides."""
_EXCLUDED = -1e4

Ranking = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From features (batch, rows, columns, width) and places (rows, columns, 4) to each cell's score
and values. A place is x, y, the level's factor, and 1 if the cell is not at the photo's edge."""


@keras.saving.register_keras_serializable(package="scaleproof")
class Scanner(Composite, Locator):
    """From images of any size to the `count` best squares in each, as a one-stage detector does.

    A cell's score adds a learned objectness and its best response to a class's template. The
    outputs are `squares` (batch, count, 3) as x, y and side in pixels, their `scores`, and the
    templates' `responses` there. Large photos are scanned in strips, which bounds the memory.

    Args:
        backbone: From pixels to feature maps at strides 8 and 16. It must be convolutional.
        templates: How many there are.
        hidden: Units between a cell's features and its objectness and box.
        count: K, the squares to return.
    """

    def __init__(
        self,
        backbone: keras.Model,
        templates: int,
        hidden: int = 64,
        count: int = 12,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.backbone, self.templates, self.hidden, self.count = backbone, templates, hidden, count
        fine, *coarse = (shape[-1] for shape in backbone.output_shape)
        self.width = 4 * fine + sum(coarse)
        self.project = keras.layers.Dense(hidden + templates, dtype="float32", name="project")
        self.regress = keras.layers.Dense(4, dtype="float32", name="regress")
        self.project.build((None, self.width))
        self.regress.build((None, hidden))
        self.built = True

    def locate(self, look: Look, training: bool = False) -> dict[str, Tensor]:
        """`look.pixels` are the original images, and the boxes are shares of those."""
        found, size = self(look.pixels), size_of(look.pixels)
        squares = found["squares"]
        return found | {"boxes": around(squares[..., :2] / size, squares[..., 2:] / size)}

    def call(self, images: Tensor) -> dict[str, Tensor]:
        count = _CANDIDATES * self.count
        cells = self.best_cells(images, self.votes, count, 4 + self.templates)
        scores, weights, squares = cells[..., 0], cells[..., 1], cells[..., 2:5]
        gaps = ops.abs(squares[:, :, None] - squares[:, None])
        sides = ops.exp(ops.maximum(squares[:, :, None, 2], squares[:, None, :, 2]))
        distances = ops.maximum(ops.max(gaps[..., :2], axis=-1) / sides, gaps[..., 2] / 2)
        # Cluster-NMS (Zheng et al. 2021): a square goes if a better one that stays overlaps it.
        covers = ops.cast(distances < _SAME, "float32") * ops.tri(count, k=-1)
        stays = ops.ones_like(scores)
        for _ in range(4):
            stays = 1 - ops.max(covers * stays[:, None], axis=2)
        # A square becomes the weighted mean of the votes that agree with it.
        shares = ops.cast(distances < _AGREEING, "float32") * (weights[:, None] + 1e-9)
        squares = ops.matmul(shares / ops.sum(shares, axis=2, keepdims=True), squares)
        values = ops.concatenate([squares, cells[..., 5:]], axis=-1)
        kept = _best(scores + _EXCLUDED * (1 - stays), values, self.count)
        squares = ops.concatenate([kept[..., 1:3], ops.exp(kept[..., 3:4])], axis=-1)
        return {"squares": squares, "scores": kept[..., 0], "responses": kept[..., 4:]}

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
        is_used = ops.logical_or(
            ops.maximum(heights, widths) >= _SMALLEST_LEVEL, ops.arange(LEVELS) < 1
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
            scores = ops.where(ops.logical_and(y >= start, y < start + step), scores, _EXCLUDED)
            scores = ops.pad(
                ops.reshape(scores, (batch, -1)), ((0, 0), (0, count)), "constant", _EXCLUDED
            )
            values = ops.pad(ops.reshape(values, (batch, -1, width)), ((0, 0), (0, count), (0, 0)))
            return _best(scores, values, count)

        batch = ops.shape(images)[0]
        found = each_of(scanned, ends[-1], (batch, count, 1 + width))
        found = ops.reshape(ops.transpose(found, (1, 0, 2, 3)), (batch, -1, 1 + width))
        return _best(found[..., 0], found[..., 1:], count)

    def votes(self, features: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """A `Ranking` with these values: a weight, x, y, the log side and the responses."""
        _, rows, columns, _ = ops.shape(features)
        projected = self.project(ops.reshape(features, (-1, self.width)))
        votes = self.regress(ops.relu(projected[:, : self.hidden]))
        votes = ops.reshape(votes, (-1, rows, columns, 4))
        responses = ops.reshape(projected[:, self.hidden :], (-1, rows, columns, self.templates))
        scores = votes[..., :1] + _TEMPLATE_GAIN * (ops.max(responses, -1, keepdims=True) - 0.5)
        factor, weights = places[..., 2:3], ops.sigmoid(votes[..., :1])
        centres = places[..., :2] + ops.clip(votes[..., 1:3], -2, 2) * STRIDE * factor
        log_sides = ops.clip(votes[..., 3:], -1.5, 1.5) + ops.log(factor) + math.log(USUAL_SIDE)
        return scores[..., 0], ops.concatenate([weights, centres, log_sides, responses], axis=-1)

    def compute_output_spec(self, images: Tensor) -> dict[str, keras.KerasTensor]:
        shapes = {"squares": (3,), "scores": (), "responses": (self.templates,)}
        return {n: keras.KerasTensor((images.shape[0], self.count, *s)) for n, s in shapes.items()}


def _best(scores: Tensor, values: Tensor, count: int) -> Tensor:
    """From (batch, n) and (batch, n, width) to the highest, as (batch, count, 1 + width)."""
    best, positions = ops.top_k(scores, count)
    (batch, length), width = ops.shape(scores), values.shape[-1]
    positions = positions + ops.arange(batch, dtype="int32")[:, None] * length
    chosen = ops.take(ops.reshape(values, (-1, width)), positions, axis=0)
    return ops.reshape(ops.concatenate([best[..., None], chosen], axis=-1), (-1, count, 1 + width))
