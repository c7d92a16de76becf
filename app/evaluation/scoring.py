"""From models and records to the CSV files and the report."""

from collections.abc import Sequence
from dataclasses import astuple

import keras
import numpy as np
import pandas as pd

from app.evaluation.answers import UNSCALED
from app.evaluation.comparison import Effort
from app.evaluation.metrics import prediction_table
from app.evaluation.predictions import (
    VOTE,
    Candidate,
    classifier,
    list_images,
    predict,
)
from app.evaluation.report import write_report
from app.evaluation.results import Results, joined
from app.evaluation.selection import Images
from app.evaluation.tables import write_csv
from app.runs import Run
from pipelines.prepared import PreparedData

COMPARISON_TABLES = ("summary", "differences", "hit_rates")


def score_run(
    run: Run, model: keras.Model, data: PreparedData, protocols: Sequence[str]
) -> pd.DataFrame:
    """Score the test split and write the run's tables and report. Returns `scales.csv`'s table."""
    candidates = [
        Candidate(run.name, classifier(model), data, model.count_params(), read_history(run))
    ]
    listing = list_images(data.scaled("test", protocols[0])[UNSCALED])
    images = Images.of(listing, "test", np.ones(len(listing), bool))
    results = score(candidates, images, protocols)
    tables = tabulate(results, images, data.class_names)
    for name, table in tables.items():
        write_csv(table.drop(columns="model"), run.folder / f"{name}.csv")
    write_report(run.folder, candidates, images, results)
    return tables["scales"].drop(columns="model")


def score(
    candidates: Sequence[Candidate], images: Images, protocols: Sequence[str], vote: bool = False
) -> list[Results]:
    """Run every candidate on the same images under each protocol."""
    efforts = {candidate.name: _effort(candidate) for candidate in candidates}
    if vote:
        parameters, seconds, _ = np.sum([astuple(own) for own in efforts.values()], axis=0)
        efforts[VOTE] = Effort(parameters, seconds)
    class_names = candidates[0].data.class_names
    return [
        Results.of(predict(candidates, images, protocol, vote), class_names, efforts)
        for protocol in dict.fromkeys(protocols)
    ]


def tabulate(
    results: Sequence[Results], images: Images, class_names: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """The tables to write, by the names of their files."""
    predictions = [
        prediction_table(answers, images.sources, class_names)
        for result in results
        for answers in result.answers
    ]
    names = ("scales", "classes", *(COMPARISON_TABLES if len(results[0].answers) > 1 else ()))
    return {"predictions": pd.concat(predictions)} | {name: joined(results, name) for name in names}


def read_history(run: Run) -> pd.DataFrame | None:
    return pd.read_csv(run.history_path) if run.history_path.is_file() else None


def _effort(candidate: Candidate) -> Effort:
    parameters = np.nan if candidate.parameters is None else candidate.parameters
    if candidate.history is None:
        return Effort(parameters)
    return Effort(
        parameters, candidate.history["seconds"].sum(), candidate.history["loss"].iloc[-1]
    )
