"""Scoring a run that has no test images: each image by the model of its fold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from app.evaluation.metrics.intervals import accuracy_row
from app.evaluation.predictions import family_names
from app.evaluation.results import Results
from app.evaluation.scoring.runner import Candidate, score
from app.evaluation.scoring.selection import SEEN, Images
from app.inference.trained import from_run
from app.models import ImageClassifier
from app.reporting.tables import percent
from app.runs import Run
from pipelines.records.prepared import PreparedData
from scaleproof.wording import counted, some

FoldModel = Callable[[int], ImageClassifier]
"""From a fold's number to the model that was trained without it."""


def held_out_images(data: PreparedData, run: Run) -> tuple[Images, list[str]]:
    """The training images, less those that the run's first weights had learned from."""
    rows, notes = data.rows("train"), []
    if (seen := rows["digest"].isin(run.manifest().seen_before)).any():
        notes.append(f"Left out {counted(seen.sum(), 'image')} that an earlier run has {SEEN}.")
    counts = np.bincount(rows["label"][~seen], minlength=len(data.class_names))
    if absent := list(compress(data.class_names, counts == 0)):
        notes.append(f"No images are left to score in class {some(absent)}.")
    return Images("train", rows[~seen]), notes


def score_folds(
    run: Run,
    fold_model: FoldModel,
    data: PreparedData,
    images: Images,
    protocols: Sequence[str],
    columns: pd.DataFrame,
) -> Results:
    folds, parts = pd.Series(data.folds, data.shuffled_train.index), []
    for fold, own in images.examples.groupby(folds):
        candidate = Candidate(from_run(run, fold_model(fold)), data)
        parts.append(score([candidate], Images("train", own), protocols, columns=columns))
    answers = pd.concat([part.predictions for part in parts], ignore_index=True)
    if (names := family_names(images.examples)) is not None:  # a fold may have had no relatives
        by_source = dict(zip(images.examples["source"], names, strict=True))
        answers["group"] = answers["source"].map(by_source)
    costs = pd.concat(part.costs for part in parts)
    costs["seconds"] = costs.groupby("protocol")["seconds"].transform("sum").to_numpy()
    return replace(parts[0], predictions=answers, costs=costs.drop_duplicates("protocol"))


def width_of_interval(rows: pd.DataFrame, data: PreparedData) -> str:
    """The sentence for a run on small data. `rows` are the unscaled predictions."""
    images, accuracy, low, high = accuracy_row(rows).values()
    said = (
        f"the accuracy of {percent(accuracy)} has a 95% interval that is "
        f"{100 * (high - low):.0f} points wide, from {percent(low)} to {percent(high)}."
    )
    if len(data.rows("test")):
        return f"With {counted(int(images), 'test image')}, {said}"
    return (
        f"With {counted(int(images), 'image')}, {said} It comes from {data.folds.max() + 1}-fold "
        "cross-validation, and the saved model has trained on every image."
    )
