"""From the finished runs to the CSV files and pictures that are committed."""

import shutil
from collections.abc import Iterator, Set
from pathlib import Path

import numpy as np
import pandas as pd

from app.evaluation.metrics import class_table, scale_table
from app.evaluation.predictions import labels_of, least_scaled, read_predictions
from app.evaluation.results import Results
from app.evaluation.selection import sample_by_class
from app.reporting.tables import write_csv
from app.runs import Run
from benchmarks.reproduction.steps import (
    ANALYSES,
    CLASS_NAMES,
    COLUMN_RECIPES,
    SEEDS,
    SICNN_SCALES,
    TRAININGS,
    VOTE,
    Training,
)
from pipelines.errors import UserError

PAIRS = (
    *((f"{data}-lenet5-{seed}", f"{data}-sfcnn-{seed}") for data in CLASS_NAMES for seed in SEEDS),
    ("cifar10-lenet5-paper", "cifar10-sfcnn-paper"),
    *(("cifar10-sfcnn-0", f"cifar10-sfcnn-{rule}") for rule in ("max", "exact")),
    *(("cifar10-cnn", f"cifar10-{name}") for name in COLUMN_RECIPES[1:]),
    *(("cifar10-maxout", run) for run in ("cifar10-maxout-sicnn", VOTE)),
)
"""Each comparison's baseline, and the run that is compared with it."""

PAPERS_SAMPLE = 100
_PICTURES = {
    "cifar10-sicnn": ("feature-maps", "favourites", "responses", "probabilities"),
    "cifar10-sfcnn-0": ("stack-filters", "stack-maps"),
}
_COLUMN_TABLES = ("invariance", "feature-maps", "favourites", "responses")


def collect(runs: Path, done: Set[str], results: Path) -> None:
    """Write the results of the steps that are `done`, which must include the analyses."""
    if missing := [run for run in ANALYSES if f"{run}-analysis" not in done]:
        raise UserError(
            f"The results need the analysis of {missing[0]}. Run with --jobs 1 or more."
        )
    trainings = [each for each in TRAININGS if each.name in done]
    results.mkdir(parents=True, exist_ok=True)
    answers = {each.name: stored_answers(runs / each.name, each.data) for each in trainings}
    if VOTE in done:
        answers[VOTE] = stored_answers(runs / VOTE, "cifar10", model="vote")
    compared = [
        (baseline, sample, _compare(answers[baseline], answers[run], sample))
        for baseline, run in PAIRS
        if {baseline, run} <= done
        for sample in ("all", PAPERS_SAMPLE)
    ]
    tables = {
        "runs": pd.DataFrame(_describe(each, Run(runs / each.name)) for each in trainings),
        "scales": pd.concat(map(scale_table, answers.values())),
        "classes": pd.concat(map(class_table, answers.values())),
        "differences": pd.concat(
            found.differences.assign(baseline=baseline)
            for baseline, sample, found in compared
            if sample == "all"
        ),
        "hit-rates": pd.concat(
            found.hit_rates.assign(baseline=baseline, images_per_class=sample)
            for baseline, sample, found in compared
        ),
    }
    if SICNN_SCALES in done:
        tables["sicnn-scales"] = pd.read_csv(runs / SICNN_SCALES / "scales.csv")
    for name, table in tables.items():
        write_csv(table.rename(columns={"model": "run"}), results / f"{name}.csv")
    for name, table in _analysis_tables(runs):
        write_csv(table, results / f"{name}.csv")
    for run, names in _PICTURES.items():
        for name in names:
            shutil.copyfile(runs / run / "analysis" / f"{name}.png", results / f"{name}.png")


def stored_answers(folder: Path, data: str, model: str | None = None) -> pd.DataFrame:
    rows = read_predictions(folder, CLASS_NAMES[data].split())
    return rows[rows["model"] == model].assign(model=folder.name) if model else rows


def _compare(baseline: pd.DataFrame, other: pd.DataFrame, per_class: int | str) -> Results:
    pair = pd.concat([baseline, other], ignore_index=True)
    if isinstance(per_class, int):  # the images of `evaluate --per-class`
        once = least_scaled(baseline)
        kept = sample_by_class(labels_of(once)[0], np.ones(len(once), bool), per_class, seed=0)
        pair = pair[pair["source"].isin(once["source"][kept])]
    return Results(pair)


def _describe(training: Training, run: Run) -> dict[str, object]:
    history, manifest = pd.read_csv(run.history_path), run.manifest()
    last = history.iloc[-1]
    return {
        "run": training.name,
        "data": training.data,
        "variant": training.model,
        "command": f"train {training.flags}",
        "seed": manifest.seed,
        "precision": manifest.precision,
        "epochs": len(history),
        "train_loss": last["loss"],
        "train_accuracy": last["accuracy"],
        "val_accuracy": last["val_accuracy"],
        "train_seconds": round(history["seconds"].sum(), 1),
        "median_epoch_seconds": round(history["seconds"].median(), 1),
    }


def _analysis_tables(runs: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    def read(run: str, name: str) -> pd.DataFrame:
        return pd.read_csv(runs / run / "analysis" / f"{name}.csv")

    for name in _COLUMN_TABLES:
        yield name, read("cifar10-sicnn", name)
    by_size = read("cifar10-sicnn", "probabilities").groupby(["model", "scale"], as_index=False)
    yield "probabilities", by_size["probability"].mean().rename(columns={"model": "run"})
    pyramids = (run for run in ANALYSES if "sfcnn" in run)
    yield (
        "stack-ablation",
        pd.concat(read(run, "stack-ablation").assign(run=run) for run in pyramids),
    )
