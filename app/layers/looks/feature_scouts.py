"""Locators that read a backbone's features: one that learns from boxes, and one without weights."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor
from app.layers.looks.attention_pooling import CellNetwork, as_tokens
from app.layers.looks.locator import Locator, Look, one_box
from app.layers.looks.windows import around

# Gaussian widths, as shares of the image: to smooth a map, and to average around its peak.
_PEAK, _NEIGHBOURHOOD = 0.1, 0.15
_OFFSET_GAIN, _SMALLEST_SIDE = 0.25, 0.02
_SIMILARITY, _SOFTNESS = 0.7, 0.05


@keras.saving.register_keras_serializable(package="scaleproof")
class BoxScout(CellNetwork, Locator):
    """From `Tokens` to votes (batch, cells, 5), as in a one-stage detector.

    Each cell votes with a score, its offset to the object's centre, and its log width and height.
    """

    outputs, target = 5, "bounds"

    def call(self, tokens: Tensor) -> Tensor:
        return self.by_cell(tokens)

    def locate(self, look: Look, training: bool = False) -> dict[str, Tensor]:
        votes = self(look.features)
        return one_box(self.boxes(votes)) | {"estimates": votes}

    def boxes(self, votes: Tensor) -> Tensor:
        weights = near_peak(ops.softmax(votes[..., 0]), self.grid)[..., None]
        centres, log_sides = self._read(votes)
        return around(ops.sum(weights * centres, 1), ops.exp(ops.sum(weights * log_sides, 1)))

    def error(self, estimates: Tensor, truth: Tensor) -> Tensor:
        """Cross-entropy against a Gaussian on the box, and the cells' absolute errors there."""
        centre = (truth[:, None, :2] + truth[:, None, 2:]) / 2
        sides = ops.maximum(truth[:, None, 2:] - truth[:, None, :2], _SMALLEST_SIDE)
        spread = ops.maximum(sides / 4, 0.4 / max(self.grid))
        offsets = ops.subtract(cell_centres(self.grid), centre)
        distances = ops.sum(ops.square(offsets / spread), axis=-1)
        centres, log_sides = self._read(estimates)
        misses = ops.abs(centres - centre) / ops.max(sides, -1, keepdims=True)
        errors = ops.sum(misses + ops.abs(log_sides - ops.log(sides)), axis=-1)
        errors -= ops.log_softmax(estimates[..., 0])
        return ops.sum(ops.softmax(-distances / 2) * errors, 1)

    def _read(self, votes: Tensor) -> tuple[Tensor, Tensor]:
        return ops.add(votes[..., 1:3] * _OFFSET_GAIN, cell_centres(self.grid)), votes[..., 3:]

    def compute_output_spec(self, tokens: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((tokens.shape[0], self.cells, self.outputs), "float32")


@keras.saving.register_keras_serializable(package="scaleproof")
class AttentionPeak(Locator):
    """A square at the peak of attention, with the area of all cells that are similar to that place.

    It has no weights, so it cannot learn the seam around a shrunk photo in place of the object.
    Without attention, it aims at the cells that differ most from the image's mean.
    """

    def __init__(self, grid: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.grid = arguments.pair("grid", grid)

    def locate(self, look: Look, training: bool = False) -> dict[str, Tensor]:
        return one_box(self(look.features, look.attention))

    def call(self, tokens: Tensor, attention: Tensor | None = None) -> Tensor:
        if attention is None:
            tokens = as_tokens(tokens)
            attention = ops.ones_like(tokens[:, -math.prod(self.grid) :, 0], "float32")
        return boxes_by_cosine_similarity(tokens, attention, self.grid)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid}


def boxes_by_cosine_similarity(tokens: Tensor, attention: Tensor, grid: Sequence[int]) -> Tensor:
    cells = ops.cast(tokens[:, tokens.shape[1] - attention.shape[1] :], "float32")
    # Weighting by distance from the mean cell finds objects too small for attention to learn.
    unusual = ops.mean(ops.square(cells - ops.mean(cells, axis=1, keepdims=True)), axis=-1) + 1e-6
    unusual = ops.square(ops.square(unusual / _largest(unusual)))
    weights = near_peak(attention * unusual + 1e-20, grid)
    query = ops.matmul(weights[:, None], cells)
    lengths = ops.sum(ops.square(cells), -1) * ops.sum(ops.square(query), -1)
    cosines = ops.sum(cells * query, -1) * ops.rsqrt(lengths + 1e-12)
    area = ops.mean(ops.sigmoid((cosines - _SIMILARITY) / _SOFTNESS), axis=1, keepdims=True)
    side = ops.sqrt(ops.maximum(area, 1 / attention.shape[1]))
    return around(ops.clip(ops.matmul(weights, cell_centres(grid)), side / 2, 1 - side / 2), side)


def near_peak(shares: Tensor, grid: Sequence[int]) -> Tensor:
    """Weights (batch, cells) that keep only the neighbourhood of the highest peak, and sum to 1."""
    centres = cell_centres(grid)
    squares = np.sum(np.square(centres[:, None] - centres), axis=-1)
    smoothed = ops.matmul(shares, np.exp(-squares / (2 * _PEAK**2)))
    # A steep softmax for the largest, so that rounding never sends two runtimes to other cells.
    peak = ops.softmax(30 * smoothed / _largest(smoothed))
    near = shares * ops.matmul(peak, np.exp(-squares / (2 * _NEIGHBOURHOOD**2)))
    return near / ops.sum(near, axis=1, keepdims=True)


def _largest(values: Tensor) -> Tensor:
    """Of each row, to normalise by. Compiled by JAX, this maximum's gradient is NaN."""
    return ops.stop_gradient(ops.max(values, axis=1, keepdims=True))


def cell_centres(grid: Sequence[int]) -> Any:
    """float32 (cells, 2), across and then down, row by row."""
    down, across = ((np.arange(count, dtype="float32") + 0.5) / count for count in grid)
    return np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
