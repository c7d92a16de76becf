"""From the finished runs to the CSV files and pictures that are committed."""

import shutil
from collections.abc import Set
from pathlib import Path

import pandas as pd

from app.evaluation.metrics.comparison import gains
from app.evaluation.predictions import read_predictions, with_classes
from app.reporting.tables import write_csv
from app.runs import Run
from benchmarks.racing.steps import (
    ANALYSED,
    RECIPES,
    TRACKS,
    DataName,
    all_steps,
    flags_of,
    run_name,
)
from scaleproof.errors import UserError


def collect(runs: Path, done: Set[str], results: Path) -> None:
    """Replace the results of each data set whose steps are all `done`, and keep the others'."""
    complete = [data for data in TRACKS if _is_complete(runs, data, done)]
    if not complete:
        raise UserError(f"No data set has all its runs in {runs}. Run with --jobs 1 or more.")
    for data in complete:
        keys = [
            {"data": data, "recipe": recipe, "seed": seed}
            for recipe in RECIPES
            for seed in TRACKS[data].seeds
        ]
        scales = [pd.read_csv(Run(runs / run_name(**k)).scales_path).assign(**k) for k in keys]
        tables = {
            "runs": pd.DataFrame(_describe(runs, **key) for key in keys),
            "scales": pd.concat(scales),
            "differences": differences(runs, data),
        }
        for name, table in tables.items():
            replace_rows(results / f"race-{name}.csv", data, table)
    if ANALYSED in complete:
        analysis = runs / run_name(ANALYSED, "robust", 0) / "analysis"
        for name in ("parts.csv", "scout-scales.csv"):
            shutil.copyfile(analysis / name, results / f"race-{name}")
        shutil.copyfile(analysis / "scout-windows.png", results / "scout-windows.png")


def replace_rows(path: Path, data: DataName, rows: pd.DataFrame) -> None:
    stored = pd.read_csv(path, dtype={"scale": str})
    parts = (rows if name == data else stored[stored["data"] == name] for name in TRACKS)
    write_csv(pd.concat(parts), path)


def _is_complete(runs: Path, data: DataName, done: Set[str]) -> bool:
    return all(step.name in done for step in all_steps({data: ""}, runs))


def _describe(runs: Path, data: DataName, recipe: str, seed: int) -> dict[str, object]:
    history = pd.read_csv(Run(runs / run_name(data, recipe, seed)).history_path)
    timed = pd.read_csv(runs / f"{data}-cost/summary.csv").iloc[RECIPES.index(recipe)]
    return {
        "data": data,
        "recipe": recipe,
        "seed": seed,
        "command": f"train {flags_of(data, recipe, seed)}",
        "epochs": len(history),
        "train_seconds": round(history["seconds"].sum(), 1),
        "val_accuracy": history["val_accuracy"].iloc[-1],
        "parameters": timed["parameters"],
        "prediction_cost": round(timed["prediction_cost"], 2),
    }


def differences(runs: Path, data: DataName) -> pd.DataFrame:
    """`robust` minus each rival, over all the seeds."""
    track = TRACKS[data]

    def answers(recipe: str, protocol: str) -> pd.DataFrame:
        tables = (read_predictions(runs / run_name(data, recipe, seed)) for seed in track.seeds)
        rows = pd.concat(table[table["protocol"] == protocol] for table in tables)
        return with_classes(rows)

    found = {
        (data, rival, protocol): gains(answers("robust", protocol), answers(rival, protocol))
        for protocol in track.protocols.split()
        for rival in RECIPES[:-1]
    }
    table = pd.concat(found, names=["data", "rival", "protocol", "row"]).droplevel("row")
    return table.drop(columns=["baseline", "own"]).reset_index()
