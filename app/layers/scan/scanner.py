"""A locator of the small objects that decide a photo's class, learned without boxes."""

import math
from typing import Any

import keras
from keras import ops

from app.layers.convolution import Tensor
from app.layers.looks.locator import Locator, Look
from app.layers.looks.windows import around, size_of
from app.layers.scan.cells import EXCLUDED, STRIDE, CellScanner, highest, unsuppressed

USUAL_SIDE = 41.0
"""The side in pixels that a cell predicts as 0."""
_TEMPLATE_GAIN = 8.0
_CANDIDATES = 8
"""Cells for each square that is returned."""
_SAME, _AGREEING = 0.5, 0.2
"""Distances between squares, in their sides."""


@keras.saving.register_keras_serializable(package="scaleproof")
class Scanner(CellScanner, Locator):
    """From images of any size to the `count` best squares in each, as a one-stage detector does.

    A cell's score adds a learned objectness and its best response to a class's template. The
    outputs are `squares` (batch, count, 3) as x, y and side in pixels, their `scores`, and the
    templates' `responses` there.

    Args:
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
        super().__init__(backbone, **kwargs)
        self.templates, self.hidden, self.count = templates, hidden, count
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
        stays = unsuppressed(distances < _SAME)
        # A square becomes the weighted mean of the votes that agree with it.
        shares = ops.cast(distances < _AGREEING, "float32") * (weights[:, None] + 1e-9)
        squares = ops.matmul(shares / ops.sum(shares, axis=2, keepdims=True), squares)
        values = ops.concatenate([squares, cells[..., 5:]], axis=-1)
        kept = highest(scores + EXCLUDED * (1 - stays), values, self.count)
        squares = ops.concatenate([kept[..., 1:3], ops.exp(kept[..., 3:4])], axis=-1)
        return {"squares": squares, "scores": kept[..., 0], "responses": kept[..., 4:]}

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
