"""Running a classifier on whole photos, as a user would send them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from app.evaluation.metrics.detection import CORNERS
from app.inference import labels
from app.inference.classifier import Classifier, Outputs
from pipelines.progress import track
from pipelines.sources.source import DECODERS, Source

LEAST_PROBABILITY = 0.001
"""Fainter candidates would be most of the table, and add next to nothing to average precision."""


class PhotoAnswers(NamedTuple):
    labels: pd.Series
    """Each photo's plain `label`, by the photo's index."""
    candidates: pd.DataFrame
    """As `metrics.detection` takes them. Empty for a model that finds no objects."""


def answer_photos(
    model: Classifier, source: Source, photos: pd.DataFrame, title: str = "Scoring photos"
) -> PhotoAnswers:
    """The model's answers for these rows of `source`, which is `PreparedData.whole_photos`."""
    least = min(LEAST_PROBABILITY, model.detection.threshold if model.detection else 1)
    named: list[str] = []
    tables = [_candidates(photos.iloc[:0], {}, least)]
    with track(title, len(photos)) as advance:
        for rows, images in _batches(model, source, photos):
            outputs = model.outputs(images)
            names, chosen = labels.choose(outputs, model.class_names)
            named += [names[at] for at in chosen]
            if model.detection:
                tables.append(_candidates(rows, outputs, least))
            advance(len(rows))
    return PhotoAnswers(pd.Series(named, photos.index), pd.concat(tables, ignore_index=True))


def _batches(
    model: Classifier, source: Source, photos: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, list[np.ndarray]]]:
    """Threads decode the next batch while the caller works on this one."""

    def read(row: int) -> np.ndarray:
        return model.fitted(source.load(row, model.input_shape[-1]))

    size = model.batch_size
    with ThreadPoolExecutor(DECODERS) as pool:
        coming = pool.map(read, photos.index[:size])
        for start in range(0, len(photos), size):
            images = list(coming)
            coming = pool.map(read, photos.index[start + size : start + 2 * size])
            yield photos.iloc[start : start + size], images


def _candidates(photos: pd.DataFrame, outputs: Outputs, least: float) -> pd.DataFrame:
    probabilities = outputs.get("candidate_probabilities", np.zeros((0, 0), np.float32))
    classes = outputs.get("candidate_classes", np.zeros((0, 0), int))
    shares = outputs.get("candidate_boxes", np.zeros((0, 0, 4)))
    kept = np.nonzero((probabilities >= least) & (probabilities > 0))
    sides = photos[["width", "height"] * 2].to_numpy(float)[kept[0]]
    table = pd.DataFrame(shares[kept] * sides, columns=CORNERS)
    return table.assign(
        photo=photos.index[kept[0]], label=classes[kept], probability=probabilities[kept]
    )
