"""A small sample of training images, for the checks that run before training."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image

from scaleproof.images.flatten import as_image

SIDE, BASELINE_SIDE = 64, 22
_WANTED, _MOST, _PER_CLASS = 1000, 2000, (10, 100)


def sampled(labels: ArrayLike, families: ArrayLike) -> np.ndarray:
    """The positions of each class's first images, one from a family, so that they are independent.

    With hundreds of classes, only the largest are sampled.
    """
    rows = pd.DataFrame({"label": np.asarray(labels), "family": np.asarray(families)})
    classes = rows.drop_duplicates()["label"]
    quota = np.clip(_WANTED // max(classes.nunique(), 1), *_PER_CLASS)
    first = classes[classes.groupby(classes).cumcount() < quota]
    sizes = classes.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = sizes.index[sizes.clip(upper=quota).cumsum() <= _MOST]
    return first.index[first.isin(kept)].to_numpy()


def thumbnails(images: Iterable[np.ndarray], side: int = SIDE) -> np.ndarray:
    """uint8 (n, 3, side, side), from uint8 images (height, width, 1 or 3) of any size."""
    small = (as_image(each).resize((side, side), Image.Resampling.BILINEAR) for each in images)
    return np.array([np.asarray(image.convert("RGB")).transpose(2, 0, 1) for image in small])


def pooled(maps: np.ndarray, size: int) -> np.ndarray:
    """Average pooling over the last two axes, which are equally long."""
    return _filtered(maps, np.repeat(np.eye(maps.shape[-1] // size), size, axis=1))


def blurred(maps: np.ndarray, deviation: float) -> np.ndarray:
    """A Gaussian blur over the last two axes, which are equally long."""
    places = np.arange(maps.shape[-1])
    weights = np.exp(-0.5 * (np.subtract.outer(places, places) / deviation) ** 2)
    return _filtered(maps, np.where(weights > 1e-4, weights, 0))  # denormal floats are slow


def _filtered(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    matrix = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    return matrix @ (maps.reshape(-1, maps.shape[-1]) @ matrix.T).reshape(*maps.shape[:-1], -1)
