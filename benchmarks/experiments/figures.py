"""The committed CSV files, looked up by run."""

from functools import cache
from pathlib import Path

import pandas as pd

from app.reporting.tables import formatted, with_interval

NOT_RUN = "not run yet"


@cache
def read(results: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(results / f"{name}.csv", dtype={"scale": str, "images_per_class": str})


def by_run(results: Path, data: str, variant: str, metric: str) -> pd.DataFrame:
    """A metric of `scales.csv` or `classes.csv`, with a row for each seed."""
    runs = read(results, "runs").query("data == @data and variant == @variant")["run"]
    name, key = ("scales", "scale") if metric in read(results, "scales") else ("classes", "class")
    rows = read(results, name)
    return rows[rows["run"].isin(runs)].pivot_table(metric, "run", key, sort=False)


def has_run(results: Path, run: str) -> bool:
    return run in set(read(results, "scales")["run"])


def accuracy(results: Path, run: str, scale: str) -> float:
    return float(read(results, "scales").set_index(["run", "scale"])["accuracy"][run, scale])


def gain(results: Path, run: str, scale: str) -> str:
    """Points over the run's baseline, with the paired interval. Empty for a baseline."""
    rows = read(results, "differences").query("run == @run and scale == @scale")
    return "" if rows.empty else with_interval(rows.iloc[0])


def percentage(fraction: float, decimals: int = 1) -> str:
    return formatted(100 * fraction, f"{{:.{decimals}f}}")
