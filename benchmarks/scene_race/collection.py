"""From the finished entries to the CSV files that are committed."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from app.evaluation.metrics.comparison import gains
from app.evaluation.metrics.confidence import calibration_table
from app.evaluation.predictions import read_predictions, with_classes
from app.reporting.tables import write_csv
from benchmarks.scene_race.entries import folder_of
from benchmarks.scene_race.tracks import RECIPES, TRACKS

LARGE = 30
"""Pixels of a box's longer side, below which few people could name the object."""


def collect(runs: Path, tracks: Sequence[str], seeds: Sequence[int], results: Path) -> None:
    """Replace these tracks' rows, and keep the others'."""
    for track in tracks:
        parts = list(_parts(runs, track, seeds))
        for table in dict(parts):
            path = results / f"scenes-{table}.csv"
            stored = (
                [pd.read_csv(path, dtype={"scale": str, "value": str})] if path.exists() else []
            )
            own = [rows.assign(track=track) for name, rows in parts if name == table]
            rows = pd.concat([*(each[each["track"] != track] for each in stored), *own])
            in_order = rows["track"].map(list(TRACKS).index).to_numpy().argsort(kind="stable")
            write_csv(rows.iloc[in_order], path)


def _parts(runs: Path, track: str, seeds: Sequence[int]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Parts of the tables, by the ends of their names."""
    answers = {}
    for recipe in RECIPES:
        tables = []
        for seed in seeds:
            folder, keys = folder_of(runs, track, recipe, seed), {"recipe": recipe, "seed": seed}
            yield "runs", pd.DataFrame([json.loads((folder / "facts.json").read_bytes()) | keys])
            yield "scales", pd.read_csv(folder / "scales.csv", dtype={"scale": str}).assign(**keys)
            if (folder / "by.csv").exists():
                yield "by", pd.read_csv(folder / "by.csv", dtype={"value": str}).assign(**keys)
            rows = read_predictions(folder)
            if (track, seed) == ("coco", 0):
                yield "calibration", calibration_table(rows).drop(columns="model").assign(**keys)
            tables.append(rows[rows["protocol"] == rows["protocol"].iloc[0]])
        answers[recipe] = with_classes(pd.concat(tables))
    robust, jitter = answers["robust"], answers["jitter"]
    yield "differences", gains(robust, jitter).assign(objects="all")
    if "object_pixels" in robust:
        large = (rows[rows["object_pixels"].astype(float) >= LARGE] for rows in (robust, jitter))
        yield "differences", gains(*large).assign(objects="large")
        readings = robust["scout_scale"].astype(float).groupby(robust["scale"], sort=False).median()
        if TRACKS[track].trained_on != "Boxes":  # then a scale is only relative
            readings /= readings[100]
        yield "scout", (100 * readings).rename("median").reset_index()
