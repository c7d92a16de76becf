"""The race's tables in results.md."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from app.reporting.tables import with_interval
from benchmarks.experiments.figures import percentage, read
from benchmarks.racing.steps import RECIPES, TRACKS


def tables(results: Path) -> dict[str, pd.DataFrame]:
    return {
        "race": pd.DataFrame(_three_way(results)),
        "race-parts": _parts(results),
        "race-scout": _scout(results),
        "race-cost": pd.DataFrame(_cost(results)),
    }


def _three_way(results: Path) -> Iterator[dict[str, str]]:
    scales, differences = read(results, "race-scales"), read(results, "race-differences")
    for data in scales["data"].unique():
        protocols = TRACKS[data].protocols.split()
        tests = {f"`{name}`": (name, "all") for name in protocols if name != "unscaled"}
        for number, (title, (protocol, scale)) in enumerate(
            (tests | {"Unscaled": (protocols[0], "100")}).items()
        ):
            where = f"data == {data!r} and protocol == {protocol!r} and scale == {scale!r}"
            accuracies = scales.query(where).groupby("recipe")["accuracy"]
            gains = differences.query(where).set_index("rival")
            yield (
                {"Data": "" if number else TRACKS[data].title, "Test": title}
                | {f"`{name}`": _over_seeds(accuracies.get_group(name)) for name in RECIPES}
                | {f"Over `{name}`": with_interval(gains.loc[name]) for name in ("jitter", "plain")}
            )


def _over_seeds(accuracies: pd.Series) -> str:
    decimals = 2 if accuracies.mean() > 0.96 else 1
    spread = f" ± {percentage(accuracies.std(), decimals)}" if len(accuracies) > 1 else ""
    return percentage(accuracies.mean(), decimals) + spread


def _parts(results: Path) -> pd.DataFrame:
    titles = (
        "`robust`",
        "Less one of its two columns",
        "Less the scout's position too",
        "Less the scout's scale too",
        "`jitter`",
        "`jitter` in the same two columns",
    )
    table = {"Model": list(titles)}
    for protocol, rows in read(results, "race-parts").groupby("protocol", sort=False):
        whole, *others = (row for _, row in rows.iterrows())
        table[f"`{protocol}`"] = [percentage(whole["accuracy"]), *map(with_interval, others)]
    return pd.DataFrame(table)


def _scout(results: Path) -> pd.DataFrame:
    rows = read(results, "race-scout-scales")
    pattern = "{median:.0f} ({lower_quartile:.0f}-{upper_quartile:.0f})"
    rows = rows.assign(cell=[pattern.format(**row) for _, row in rows.iterrows()])
    table = rows.pivot_table("cell", "protocol", "scale", "first", sort=False)
    return table.rename(index="`{}`".format).rename_axis("True scale").reset_index()


def _cost(results: Path) -> Iterator[dict[str, object]]:
    for (data, recipe), runs in read(results, "race-runs").groupby(["data", "recipe"], sort=False):
        first = runs.iloc[0]
        yield {
            "Data": TRACKS[data].title if recipe == RECIPES[0] else "",
            "Recipe": f"`{recipe}`",
            "Parameters": f"{first['parameters']:,}",
            "Epochs": first["epochs"],
            "Minutes on one core": f"{runs['train_seconds'].mean() / 60:.1f}",
            "Prediction cost": f"{first['prediction_cost']:.2f}",
        }
