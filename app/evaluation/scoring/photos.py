"""Running a classifier on whole photos, as a user would send them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from app.evaluation.metrics.detection import CORNERS
from app.evaluation.metrics.photos import PhotoScores
from pipelines.sources.source import DECODERS, Source
from scaleproof.cluster import in_chunks, ordered_stream
from scaleproof.inference import labels
from scaleproof.inference.classifier import Classifier, Outputs
from scaleproof.inference.objects import with_objects
from scaleproof.progress import track

LEAST_PROBABILITY = 0.001
"""Fainter candidates would be most of the table, and add next to nothing to average precision."""


class PhotoAnswers(NamedTuple):
    labels: pd.Series
    """Each photo's plain `label`, by the photo's index."""
    candidates: pd.DataFrame
    """As `metrics.detection` takes them. Empty for a model that finds no objects."""


def answer_photos(
    model: Classifier, source: Source, photos: pd.DataFrame, min_probability: float | None = None
) -> PhotoAnswers:
    """The model's answers for these rows of `source`, which is `PreparedData.whole_photos`.

    `min_probability` replaces the model's threshold, which also decides if a photo is `unknown`.
    """
    least = min(LEAST_PROBABILITY, threshold_of(model, min_probability) or 0)

    def answer(batch: tuple[pd.DataFrame, list[np.ndarray]]) -> tuple[list[str], pd.DataFrame]:
        rows, images = batch
        outputs = model.outputs(images)
        given = with_objects(model, outputs, [each.shape for each in images], min_probability)
        names, chosen = labels.choose(given, model.class_names)
        return [names[at] for at in chosen], _candidates(rows, outputs, least)

    def answered(places: Iterable[int]) -> Iterator[tuple[list[str], pd.DataFrame]]:
        return map(answer, _batches(model, source, photos.iloc[[*places]]))

    split = in_chunks(4 * model.batch_size)
    named: list[str] = []
    tables = [_candidates(photos.iloc[:0], {}, least)]
    with track("Scoring photos", len(photos)) as advance:
        for names, candidates in ordered_stream(answered, range(len(photos)), split):
            named += names
            tables += [candidates] if model.detection else []
            advance(len(names))
    return PhotoAnswers(pd.Series(named, photos.index), pd.concat(tables, ignore_index=True))


def threshold_of(model: Classifier, min_probability: float | None) -> float | None:
    if not model.detection:
        return None
    return model.detection.threshold if min_probability is None else min_probability


def score_photos(
    model: Classifier,
    source: Source,
    photos: pd.DataFrame,
    columns: pd.DataFrame,
    min_probability: float | None = None,
    *,
    has_other_classes: bool = False,
) -> PhotoScores:
    """The model's classes begin with the source's, and `columns` are by each object's `source`.

    If the photos may hold unlabelled objects of its other classes, such answers are not scored.
    """
    named, candidates = answer_photos(model, source, photos, min_probability)
    if has_other_classes:
        named = named.where(named.isin([*source.class_names, labels.UNKNOWN]))
        candidates = candidates[candidates["label"] < len(source.class_names)]
    threshold = threshold_of(model, min_probability)
    return PhotoScores(model.name, model.class_names, photos, named, candidates, threshold, columns)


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
