"""Features of a small grey thumbnail, which tell apart symbols that a frozen backbone confuses."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers.composite import Configurable
from app.layers.convolution import Tensor


@keras.saving.register_keras_serializable(package="scaleproof")
class GradientHistograms(Configurable, keras.layers.Layer):
    """Histograms of oriented gradients (Dalal and Triggs 2005), as float32 vectors of length 1.

    From pixels (batch, height, width, channels), 0 to 255, to (batch, orientations * cells ** 2).
    Gradients under about one grey level fade out, so a blank image gives zeros.

    Args:
        side: Of the thumbnail.
        cells: Histograms along each of its sides.
        orientations: Bins around the whole circle.
    """

    def __init__(
        self, side: int = 32, cells: int = 10, orientations: int = 12, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.side, self.cells, self.orientations = side, cells, orientations

    def call(self, images: Tensor) -> Tensor:
        grey = ops.mean(ops.cast(images, "float32"), axis=-1)
        rows, columns = (_averaging(length, self.side) for length in grey.shape[1:])
        slopes = 2 * np.gradient(np.eye(self.side, dtype="float32"), axis=0)
        down = _filtered(grey, slopes @ rows, columns)[:, None]
        across = _filtered(grey, rows, slopes @ columns)[:, None]
        lengths = ops.sqrt(ops.square(down) + ops.square(across) + 1)

        angles = np.linspace(0, 2 * np.pi, self.orientations, False, dtype="float32")[:, None, None]
        cosines = ops.relu(across * np.cos(angles) + down * np.sin(angles)) / lengths
        votes = lengths * ops.square(ops.square(ops.square(cosines)))
        pooling = _triangles(self.side, self.cells)
        histograms = _filtered(ops.reshape(votes, (-1, self.side, self.side)), pooling, pooling)
        histograms = ops.reshape(histograms, (-1, self.orientations, self.cells**2))

        energy = ops.sqrt(ops.sum(ops.square(histograms), axis=1, keepdims=True) + 1e-6)
        histograms /= energy + ops.mean(energy, axis=2, keepdims=True) / 2 + 0.1
        vectors = ops.reshape(histograms, (-1, self.orientations * self.cells**2))
        return vectors * ops.rsqrt(ops.sum(ops.square(vectors), axis=1, keepdims=True) + 0.01)

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return shape[0], self.orientations * self.cells**2


def _filtered(maps: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """`rows @ maps @ columns.T`, as products of plain matrices, which every format converts."""
    for matrix in (columns, rows):
        product = ops.matmul(ops.reshape(maps, (-1, maps.shape[2])), matrix.T)
        maps = ops.transpose(ops.reshape(product, (-1, maps.shape[1], len(matrix))), (0, 2, 1))
    return maps


def _averaging(length: int, count: int) -> np.ndarray:
    """(count, length): each of `count` equal parts of a line is the mean of what it covers."""
    edges, pixels = np.linspace(0, length, count + 1)[:, None], np.arange(length)
    return (np.diff(np.clip(edges - pixels, 0, 1), axis=0) * count / length).astype("float32")


def _triangles(length: int, count: int) -> np.ndarray:
    """(count, length): each pixel is shared between the two nearest cells."""
    places = (np.arange(length) + 0.5) * count / length - 0.5
    weights = np.maximum(1 - np.abs(places - np.arange(count)[:, None]), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype("float32")
