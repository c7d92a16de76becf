"""Running classifiers on the same images at every scale."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import pandas as pd

from app.evaluation.predictions import prediction_rows, without_unused_classes
from app.evaluation.results import Results
from app.evaluation.selection import Images
from app.inference.classifier import Classifier, batch_size_for
from app.inference.trained import traced
from pipelines.batches import ordered_batches
from pipelines.prepared import PreparedData
from pipelines.progress import track
from pipelines.records import RecordSet, reading_records

VOTE = "vote"


@dataclass(frozen=True)
class Candidate:
    """A classifier with the data's classes first and in order, and the data at its shape."""

    model: Classifier
    data: PreparedData

    @property
    def class_names(self) -> tuple[str, ...]:
        """The data's, and then those that only the models have."""
        return (*self.data.class_names, *self.model.class_names[len(self.data.class_names) :])

    @property
    def history(self) -> pd.DataFrame:
        return self.model.run.history() if self.model.run else pd.DataFrame()


def score(
    candidates: Sequence[Candidate],
    images: Images,
    protocols: Sequence[str],
    vote: bool = False,
    columns: pd.DataFrame | None = None,
) -> Results:
    """Each candidate's answers and, last, those of their mean probabilities if `vote` is set.

    Each answer gets its example's row of `columns`.
    """
    names = [candidate.model.name for candidate in candidates] + [VOTE] * vote
    costs = pd.DataFrame(map(_training_cost, candidates), dtype=float)
    if vote:
        costs.loc[len(costs)] = costs.drop(columns="train_loss").sum(skipna=False)
    for candidate in candidates:  # Tracing is no part of a model's cost.
        candidate.model.forward(np.zeros((1, *candidate.data.shape), np.uint8))
    data, allowed = candidates[0].data, images.examples.index
    usable = [name for name in protocols if data.rows(images.split, name).index.isin(allowed).any()]
    scored = {name: _predict(candidates, images, name, names) for name in usable or ["unscaled"]}
    answers = pd.concat(rows for rows, _ in scored.values())
    if "group" in answers:  # one protocol may meet no two images of a family
        answers["group"] = answers["group"].where(answers["group"].notna(), answers["source"].array)
    answers = without_unused_classes(answers, data.class_names)
    parts = [answers] if columns is None else [answers, columns.loc[answers.index]]
    return Results(
        pd.concat([part.reset_index(drop=True) for part in parts], axis="columns"),
        pd.concat(
            costs.assign(model=names, protocol=protocol, seconds=seconds)
            for protocol, (_, seconds) in scored.items()
        ),
    )


@reading_records()
def mean_accuracy(model: keras.Model, record_sets: dict[int, RecordSet]) -> float:
    """Accuracy over all the scaled copies of a split."""
    classify, correct = traced(model), 0
    for records in record_sets.values():
        batches = ordered_batches(records, batch_size_for(records.image_shape))
        for batch in batches.as_numpy_iterator():
            correct += int(np.sum(classify(batch["image"]).argmax(1) == batch["label"]))
    return correct / sum(records.count for records in record_sets.values())


def _predict(
    candidates: Sequence[Candidate], images: Images, protocol: str, names: Sequence[str]
) -> tuple[pd.DataFrame, list[float]]:
    """The predictions, indexed as the examples are, and the seconds inside each model.

    The models advance together, so only one batch of probabilities is ever held.
    """
    record_sets = [candidate.data.scaled(images.split, protocol) for candidate in candidates]
    listed, class_names = (
        candidates[0].data.rows(images.split, protocol),
        candidates[0].class_names,
    )
    examples = listed[chosen := listed.index.isin(images.examples.index)]
    seconds = [0.0] * len(candidates)
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in names}
    with track(f"Scoring {protocol}", len(record_sets[0]) * len(examples)) as advance:
        for scale in record_sets[0]:
            answers = []
            for batches in _in_step([records[scale] for records in record_sets], chosen):
                outputs = []
                for index, (candidate, batch) in enumerate(zip(candidates, batches, strict=True)):
                    started = time.perf_counter()
                    outputs.append(candidate.model.probabilities(batch))
                    seconds[index] += time.perf_counter() - started
                if len(names) > len(candidates):
                    outputs.append(np.mean(outputs, axis=0))
                answers.append((np.argmax(outputs, axis=-1), np.max(outputs, axis=-1)))
                advance(len(batches[0]))
            predicted, probability = (np.hstack(parts) for parts in zip(*answers, strict=True))
            for name, *own in zip(names, predicted, probability, strict=True):
                keys: dict[str, str | int] = {"model": name, "protocol": protocol, "scale": scale}
                tables[name].append(prediction_rows(examples, own[0], own[1], class_names, **keys))
    rows = pd.concat(table.set_axis(examples.index) for own in tables.values() for table in own)
    return rows, [*seconds, sum(seconds)][: len(names)]


def _in_step(record_sets: Sequence[RecordSet], chosen: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Batches of the same chosen images from each record set."""
    size = min(batch_size_for(records.image_shape) for records in record_sets)
    streams = [ordered_batches(records, size).as_numpy_iterator() for records in record_sets]
    for start, *batches in zip(range(0, len(chosen), size), *streams, strict=True):
        keep = chosen[start : start + size]
        if keep.any():
            yield [batch["image"][keep] for batch in batches]


def _training_cost(candidate: Candidate) -> dict[str, float | None]:
    history = candidate.history
    return {
        "parameters": candidate.model.parameters,
        "train_loss": None if history.empty else history["loss"].iloc[-1],
        "train_seconds": None if history.empty else history["seconds"].sum(),
    }
