"""Finding what each class's photos share, with no boxes.

After whitening, a cell's length says how unusual it is (Hariharan et al. 2012). A class's template
is the mean of its unusual cells that have near neighbours in that class's other photos, and not in
other classes' photos (Doersch et al. 2012).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import tensorflow as tf

from app.inference.trained import constant_weights
from app.layers.scan.cells import STRIDE
from app.layers.scan.scanner import Scanner
from app.training.scan.photos import over_photos
from pipelines.records.prepared import PreparedData

_PHOTOS_TO_WHITEN = 40
_KEPT, _RANDOM, _IS_RANDOM = 640, 64, 1e3
_QUERIES, _MOST_COMPARED, _FEWEST_NEIGHBOURS = 96, 100, 3


@dataclass(frozen=True)
class Cells:
    """Each photo's most unusual cells, and a few random ones, as (photos, cells, ...)."""

    features: np.ndarray
    """Whitened, in float16."""
    places: np.ndarray
    """As the scanner's `Ranking` gets them."""
    is_random: np.ndarray
    mean: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, scanner: Scanner, data: PreparedData, rows: pd.DataFrame, seed: int) -> Self:
        width = scanner.width
        mean, matrix = tf.Variable(tf.zeros(width)), tf.Variable(tf.eye(width))

        def best(photo: tf.Tensor, share: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
            def rank(features: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                white = tf.tensordot(features - mean, matrix, 1)
                draws = tf.random.stateless_uniform(tf.shape(white)[:3], seeds)
                lengths = tf.minimum(tf.norm(white, axis=-1), _IS_RANDOM - 1)
                scores = tf.where(draws < share, _IS_RANDOM + draws, lengths)
                return scores, tf.concat([white, places[None]], axis=-1)

            with constant_weights(scanner):
                return scanner.best_cells(photo, rank, _KEPT, width + 4)[0]

        def found(title: str, rows: pd.DataFrame, shares: np.ndarray) -> Iterator[np.ndarray]:
            seeds = np.random.default_rng(seed).integers(2**31, size=(len(rows), 2), dtype=np.int32)
            return over_photos(title, data, rows, best, shares.astype("float32"), seeds)

        few = rows.head(_PHOTOS_TO_WHITEN)
        sample = np.concatenate([*found("Sampling the photos", few, np.ones(len(few)))])
        sample = sample[sample[:, 0] > 0, 1 : 1 + width]
        variances, axes = np.linalg.eigh(np.cov(sample.T))
        mean.assign(sample.mean(0))
        matrix.assign((axes / np.sqrt(variances + 1e-3 * variances.mean() + 1e-12)).astype("f"))
        shares = np.minimum(_RANDOM * STRIDE**2 / (rows["height"] * rows["width"]).to_numpy(), 0.1)
        # Every class has its photos here, so with hundreds of classes this takes gigabytes.
        features = np.empty((len(rows), _KEPT, width), np.float16)
        scores, places = (np.empty((len(rows), _KEPT, *last), "float32") for last in ((), (4,)))
        for at, cells in enumerate(found("Looking for unusual places", rows, shares)):
            scores[at], features[at], places[at] = cells[:, 0], cells[:, 1:-4], cells[:, -4:]
        places[scores < 0] = 0  # a small photo has fewer cells
        return cls(features, places, scores >= _IS_RANDOM, mean.numpy(), matrix.numpy())

    def unusual(self, count: int) -> np.ndarray:
        """The positions (photos, count) of the longest cells. The photo's edge is never unusual."""
        lengths = [np.linalg.norm(each.astype("float32"), axis=1) for each in self.features]
        return np.argsort(-np.array(lengths) * self.places[..., 3], axis=1, kind="stable")[
            :, :count
        ]


def find_templates(cells: Cells, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The templates (classes, width), of length 1, and how specific to its class each one is.

    A class with too few photos to tell has an infinite margin, so it is presumed to have an object.
    """
    queries = np.take_along_axis(cells.features, cells.unusual(_QUERIES)[..., None], 1).astype("f")
    queries /= np.linalg.norm(queries, axis=-1, keepdims=True) + 1e-6
    templates, margins = np.zeros((classes, queries.shape[-1]), "float32"), np.zeros(classes)
    for label in np.unique(labels):
        own, others = (
            queries[np.flatnonzero(mask)[:_MOST_COMPARED]]
            for mask in (labels == label, labels != label)
        )
        inside, outside = _nearest(own, own), _nearest(own, others)
        inside[np.arange(len(own)), :, np.arange(len(own))] = 0
        gains = _top_third(inside) - _top_third(outside)
        best, margin = own[np.arange(len(own)), gains.argmax(1)], gains.max(1)
        templates[label], margins[label] = (
            best[margin >= np.median(margin)].mean(0),
            np.median(margin),
        )
    margins[np.bincount(labels, minlength=classes) <= _FEWEST_NEIGHBOURS] = np.inf
    return templates / (np.linalg.norm(templates, axis=1, keepdims=True) + 1e-6), margins


def _nearest(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """(photos, cells, gallery): each cell's highest cosine with a cell of each gallery photo."""
    flat, shape = queries.reshape(-1, queries.shape[-1]), (*queries.shape[:2], len(gallery))
    return np.stack([(photo @ flat.T).max(0) for photo in gallery], axis=1).reshape(shape)


def _top_third(cosines: np.ndarray) -> np.ndarray:
    return np.sort(cosines, axis=-1)[..., -max(cosines.shape[-1] // 3, _FEWEST_NEIGHBOURS) :].mean(
        -1
    )
