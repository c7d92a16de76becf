"""From the finished runs to the CSV files and pictures that are committed."""

import shutil
from collections.abc import Set
from pathlib import Path

import numpy as np
import pandas as pd

from app.evaluation.metrics.accuracy import class_table, scale_table
from app.evaluation.predictions import labels_of, least_scaled, read_predictions
from app.evaluation.results import Results
from app.evaluation.scoring.selection import sample_by_class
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
from scaleproof.errors import UserError

PAIRS = (
    *((f"{data}-lenet5-{seed}", f"{data}-sfcnn-{seed}") for data in CLASS_NAMES for seed in SEEDS),
    ("cifar10-lenet5-paper", "cifar10-sfcnn-paper"),
    *(("cifar10-sfcnn-0", f"cifar10-sfcnn-{rule}") for rule in ("max", "exact")),
    *(("cifar10-cnn", f"cifar10-{name}") for name in COLUMN_RECIPES[1:]),
    *((f"cifar10-cnn-{seed}", f"cifar10-sicnn-{seed}") for seed in SEEDS[1:]),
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
    """Replace the results of the steps that are `done`, and keep the others'."""
    trainings = [each for each in TRAININGS if each.name in done]
    if not trainings:
        raise UserError(f"No run in {runs} has finished. Run with --jobs 1 or more.")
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
        "runs": [pd.DataFrame(_describe(each, Run(runs / each.name)) for each in trainings)],
        "scales": [*map(scale_table, answers.values())],
        "classes": [*map(class_table, answers.values())],
        "differences": [
            found.differences.assign(baseline=baseline)
            for baseline, sample, found in compared
            if sample == "all"
        ],
        "hit-rates": [
            found.hit_rates.assign(baseline=baseline, images_per_class=sample)
            for baseline, sample, found in compared
        ],
    }
    analysed = {run: runs / run / "analysis" for run in ANALYSES if f"{run}-analysis" in done}
    pyramids = {run: folder for run, folder in analysed.items() if "sfcnn" in run}
    for name in ("stack-ablation", "stack-activity"):
        tables[name] = [pd.read_csv(at / f"{name}.csv").assign(run=r) for r, at in pyramids.items()]
    if SICNN_SCALES in done:
        tables["sicnn-scales"] = [pd.read_csv(runs / SICNN_SCALES / "scales.csv")]
    for name, parts in tables.items():
        if parts:
            _replace_runs(
                results / f"{name}.csv", pd.concat(parts).rename(columns={"model": "run"})
            )
    if columns := analysed.get("cifar10-sicnn"):
        for name in _COLUMN_TABLES:
            shutil.copyfile(columns / f"{name}.csv", results / f"{name}.csv")
        by_size = pd.read_csv(columns / "probabilities.csv").rename(columns={"model": "run"})
        means = by_size.groupby(["run", "scale"], as_index=False)["probability"].mean()
        write_csv(means, results / "probabilities.csv")
    for run, folder in analysed.items():
        for name in _PICTURES.get(run, ()):
            shutil.copyfile(folder / f"{name}.png", results / f"{name}.png")


def _replace_runs(path: Path, rows: pd.DataFrame) -> None:
    stored = pd.read_csv(path, dtype={"scale": str}) if path.exists() else rows
    write_csv(pd.concat([stored[~stored["run"].isin(rows["run"])], rows]), path)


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
