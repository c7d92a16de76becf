"""From the finished runs to the CSV files and pictures that are committed."""

import shutil
from collections.abc import Iterator, Set
from pathlib import Path

import numpy as np
import pandas as pd

from app.evaluation.answers import ALL
from app.evaluation.intervals import paired_interval
from app.evaluation.stored import stored_correct
from app.evaluation.tables import write_csv
from app.runs import Run
from benchmarks.racing.steps import ANALYSED, RECIPES, TRACKS, DataName, flags_of, run_name
from pipelines.errors import UserError


def collect(runs: Path, done: Set[str], results: Path) -> None:
    """Write the results of every data set whose steps are all `done`."""
    if f"{ANALYSED}-analysis" not in done or not _is_complete(ANALYSED, done):
        raise UserError(f"The results need the runs on {ANALYSED}. Add it to --only.")
    complete = [data for data in TRACKS if _is_complete(data, done)]
    keys = [
        {"data": data, "recipe": recipe, "seed": seed}
        for data in complete
        for recipe in RECIPES
        for seed in TRACKS[data].seeds
    ]
    scales = [pd.read_csv(Run(runs / run_name(**key)).scales_path).assign(**key) for key in keys]
    analysis = runs / run_name(ANALYSED, "robust", 0) / "analysis"
    tables = {
        "runs": pd.DataFrame(_describe(runs, **key) for key in keys),
        "scales": pd.concat(scales),
        "differences": pd.DataFrame(row for data in complete for row in differences(runs, data)),
        "parts": pd.read_csv(analysis / "parts.csv"),
        "scout-scales": pd.read_csv(analysis / "scout-scales.csv"),
    }
    for name, table in tables.items():
        write_csv(table, results / f"race-{name}.csv")
    shutil.copyfile(analysis / "scout-windows.png", results / "scout-windows.png")


def _is_complete(data: DataName, done: Set[str]) -> bool:
    trainings = (run_name(data, recipe, seed) for recipe in RECIPES for seed in TRACKS[data].seeds)
    return done >= {*trainings, f"{data}-cost"}


def _describe(runs: Path, data: DataName, recipe: str, seed: int) -> dict[str, object]:
    history = pd.read_csv(Run(runs / run_name(data, recipe, seed)).history_path)
    timed = pd.read_csv(runs / f"{data}-cost/summary.csv").iloc[RECIPES.index(recipe)]
    return {
        "data": data,
        "recipe": recipe,
        "seed": seed,
        "flags": flags_of(data, recipe, seed),
        "epochs": len(history),
        "train_seconds": round(history["seconds"].sum(), 1),
        "val_accuracy": history["val_accuracy"].iloc[-1],
        "parameters": timed["parameters"],
        "prediction_cost": round(timed["prediction_cost"], 2),
    }


def differences(runs: Path, data: DataName) -> Iterator[dict[str, object]]:
    """`robust` minus each rival. An image is drawn with its copies at all scales and seeds."""
    track = TRACKS[data]
    for protocol in track.protocols.split():
        correct = {
            recipe: [
                stored_correct(runs / run_name(data, recipe, s), protocol) for s in track.seeds
            ]
            for recipe in RECIPES
        }
        for rival in RECIPES[:-1]:
            for scale in (*correct[rival][0], ALL):
                own, theirs = (
                    np.array([run[at] for run in correct[name] for at in run if scale in (at, ALL)])
                    for name in ("robust", rival)
                )
                low, high = paired_interval(own, theirs)
                yield {
                    "data": data,
                    "rival": rival,
                    "protocol": protocol,
                    "scale": scale,
                    "difference": own.mean() - theirs.mean(),
                    "difference_low": low,
                    "difference_high": high,
                }
