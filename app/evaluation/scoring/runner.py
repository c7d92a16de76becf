"""Running classifiers on the same images at every scale."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from app.evaluation.predictions import (
    IS_KNOWN,
    SCOUT_COLUMNS,
    is_correct,
    prediction_rows,
    without_unused_classes,
)
from app.evaluation.results import Results
from app.evaluation.scoring.columns import WINDOW_PIXELS, window_pixels
from app.evaluation.scoring.selection import Images
from app.inference.trained import from_model
from app.models import ImageClassifier
from pipelines.records.prepared import PreparedData, Selection
from pipelines.records.record_set import reading_records
from pipelines.views.protocols import PROTOCOLS
from scaleproof.cluster import in_chunks, ordered_map, ordered_stream
from scaleproof.inference.classifier import Classifier, Outputs, joined
from scaleproof.progress import track

VOTE = "vote"


@dataclass(frozen=True)
class Candidate:
    """A classifier with the data's classes first and in order, and the data at its shape."""

    model: Classifier
    data: PreparedData
    on_photos: Classifier | None = None
    """For whole photos, if `model` is a detector that reads windows only."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """The data's, and then those that only the models have."""
        return (*self.data.class_names, *self.model.class_names[len(self.data.class_names) :])

    @property
    def class_without_object(self) -> str | None:
        return self.model.run.manifest().class_without_object if self.model.run else None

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
    if len(names) == 1 and candidates[0].model.scans and not data.source.has_boxes:
        sides = window_pixels(answers, data.source, candidates[0].class_without_object)
        if WINDOW_PIXELS not in parts[-1]:  # the user's table may have such a column
            parts.append(sides.to_frame(WINDOW_PIXELS))
    return Results(
        pd.concat([part.reset_index(drop=True) for part in parts], axis="columns"),
        pd.concat(
            costs.assign(model=names, protocol=protocol, seconds=seconds)
            for protocol, (_, seconds) in scored.items()
        ),
        reseeded=tuple(
            (one.model.name, other.model.name)
            for one, other in permutations(candidates, 2)
            if _differ_only_in_seed(one.model, other.model)
        ),
    )


@reading_records()
def mean_accuracy(model: ImageClassifier, data: PreparedData, protocol: str) -> float:
    """Accuracy over all the scaled copies of the validation split."""
    images = Images("validation", data.rows("validation"))
    classifier = from_model("", model, data.class_names, data.fit)
    answers, _ = _predict([Candidate(classifier, data)], images, protocol, [""])
    return float(is_correct(answers).mean())


def _predict(
    candidates: Sequence[Candidate], images: Images, protocol: str, names: Sequence[str]
) -> tuple[pd.DataFrame, list[float]]:
    """The predictions, indexed as the examples are, and the seconds inside each model.

    The models advance together, so only one batch of probabilities is ever held.
    """
    listed = candidates[0].data.rows_to_score(images.split, protocol)
    scales = PROTOCOLS[protocol].scales
    examples = listed[chosen := listed.index.isin(images.examples.index)]
    seconds, answers, class_names = np.zeros(len(candidates)), [], candidates[0].class_names
    vote = len(names) > len(candidates)
    with track(f"Scoring {protocol}", len(scales) * len(examples)) as advance:
        for outputs, spent in _batch_answers(candidates, images.split, protocol, chosen, vote):
            answers.append(outputs)
            seconds += spent
            advance(outputs[0]["predicted"].size)
    tables = []
    for name, parts in zip(names, zip(*answers, strict=True), strict=True):
        own = joined(parts)
        for at, scale in enumerate(scales):
            keys: dict[str, str | int] = {"model": name, "protocol": protocol, "scale": scale}
            predicted, probability = own["predicted"][:, at], own["probability"][:, at]
            table = prediction_rows(examples, predicted, probability, class_names, **keys)
            if "box" in own:
                table[list(SCOUT_COLUMNS)] = np.c_[own["scale"][:, at], own["box"][:, at]]
            if IS_KNOWN in own:
                table[IS_KNOWN] = own[IS_KNOWN][:, at]
            tables.append(table.set_axis(examples.index))
    return pd.concat(tables), [*seconds, sum(seconds)][: len(names)]


def _batch_answers(
    candidates: Sequence[Candidate], split: Selection, protocol: str, chosen: np.ndarray, vote: bool
) -> Iterator[tuple[list[Outputs], list[float]]]:
    """A cluster's workers render the originals themselves, and are sent any records."""
    count = min(each.model.examples_at_once(each.data.source.native_size) for each in candidates)
    pairs = [(each.model, each.data) for each in candidates]
    answer = partial(_answers, [model for model, _ in pairs], vote)

    def batches(numbers: Iterable[int]) -> Iterator[tuple[Any, ...]]:
        own = chosen & np.isin(np.arange(len(chosen)) // count, [*numbers])
        streams = (
            data.shown(split, protocol, own, count, original=x.reads_originals, scans=x.scans)
            for x, data in pairs
        )
        return zip(*streams, strict=True)

    numbers = np.unique(np.flatnonzero(chosen) // count).tolist()
    if any(data.shows_records(x.reads_originals) and not x.scans for x, data in pairs):
        return ordered_map(answer, batches(numbers))
    return ordered_stream(lambda own: map(answer, batches(own)), numbers, in_chunks(4))


def _answers(
    models: Sequence[Classifier], vote: bool, batches: Sequence[Sequence[Sequence[np.ndarray]]]
) -> tuple[list[Outputs], list[float]]:
    """Each model's answers for its batch, then those of any vote, and the seconds in each model."""
    outputs, seconds = [], []
    for model, batch in zip(models, batches, strict=True):
        started = time.perf_counter()
        outputs.append(_by_scale(model, batch))
        seconds.append(time.perf_counter() - started)
    if vote:
        outputs.append({"probabilities": np.mean([o["probabilities"] for o in outputs], 0)})
    for each in outputs:  # Accuracy is that of the likeliest class, known or not.
        each["predicted"] = each["probabilities"].argmax(-1)
    return [_without_probabilities(each) for each in outputs], seconds


def _by_scale(model: Classifier, batch: Sequence[Sequence[np.ndarray]]) -> Outputs:
    """Each output as (examples, scales, ...)."""
    if isinstance(batch[0], np.ndarray):
        outputs = joined(model.outputs(images) for images in batch)
    else:  # one photo's views have one size, and so can share a batch
        outputs = model.outputs([image for images in batch for image in images])
    return {
        name: values.reshape(len(batch), -1, *values.shape[1:]).swapaxes(0, 1)
        for name, values in outputs.items()
    }


def _without_probabilities(outputs: Outputs) -> Outputs:
    """What the predictions table needs, which is only the largest probability."""
    kept = {
        name: outputs[name] for name in outputs.keys() & {"predicted", "scale", "box", IS_KNOWN}
    }
    return kept | {"probability": outputs["probabilities"].max(-1)}


def _differ_only_in_seed(one: Classifier, other: Classifier) -> bool:
    # A run with `--second-look` reads originals, and is otherwise that run.
    if not (one.run and other.run) or one.reads_originals != other.reads_originals:
        return False
    first, second = one.run.manifest(), other.run.manifest()
    own, theirs = (
        (each.recipe, each.fingerprint, replace(each.data, data=None, image_root=None))
        for each in (first, second)
    )
    return first.seed != second.seed and own == theirs


def _training_cost(candidate: Candidate) -> dict[str, float | None]:
    history = candidate.history
    return {
        "parameters": candidate.model.parameters,
        "train_loss": None if history.empty else history["loss"].iloc[-1],
        "train_seconds": None if history.empty else history["seconds"].sum(),
    }
