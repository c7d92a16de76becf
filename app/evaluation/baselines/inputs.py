"""What the baselines read of an image: a thumbnail, and the reader's pooled features."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pipelines.records.prepared import PreparedData
from pipelines.thumbnails import BASELINE_SIDE, thumbnails
from pipelines.views.rendering import labelled_batches
from scaleproof.progress import track

Encoder = Callable[[np.ndarray], np.ndarray]
"""From uint8 images at the input size to the reader's output."""


class Inputs(NamedTuple):
    pixels: np.ndarray
    """(images, 5, pixels): grey, grey with its contrast normalised, red, green and blue."""
    features: np.ndarray
    """(images, 2, width) for the first token and the mean of all, or else (images, 1, width)."""

    @classmethod
    def of(cls, images: np.ndarray, features: np.ndarray) -> Self:
        """From uint8 pixels, and the reader's output for them."""
        colours = thumbnails(images, BASELINE_SIDE).astype("float32") / 255
        colours = colours.reshape(len(images), 3, -1)
        grey = colours.mean(axis=1, keepdims=True)
        even = (grey - grey.mean(axis=2, keepdims=True)) / (grey.std(axis=2, keepdims=True) + 0.01)
        features = np.asarray(features, "float32")
        parts = [features[:, 0], features.mean(axis=1)] if features.ndim == 3 else [features]
        pooled = np.stack(parts, axis=1).reshape(len(images), len(parts), parts[0][0].size)
        return cls(np.concatenate([grey, even, colours], axis=1), pooled)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, chosen: np.ndarray) -> Self:
        return type(self)(*(each[chosen] for each in self))


def read(data: PreparedData, rows: pd.DataFrame, encode: Encoder) -> Iterable[Inputs]:
    """These examples, unscaled, in batches."""
    with track("Baselines", len(rows)) as advance:
        for images, _ in labelled_batches(data.source, rows, data.shape, data.fit):
            yield Inputs.of(images, encode(images))
            advance(len(images))
