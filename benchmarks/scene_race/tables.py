"""The tables and the plot of real scenes and real distances."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from app.reporting.style import figure, percent_axis, series
from app.reporting.tables import with_interval
from benchmarks.experiments.figures import percentage, read

TITLES = {"coco": "COCO", "aquarium": "Aquarium"}


def scene_tables(results: Path) -> dict[str, pd.DataFrame]:
    readings = read(results, "scenes-scout").astype({"scale": int})
    readings["Scout"] = readings["data"].map(TITLES) + readings["run"].map(_trained_on)
    medians = readings.pivot_table("median", "Scout", "scale", sort=False)
    return {
        "scenes": pd.DataFrame(_scenes(results)),
        "scenes-scout": medians.map("{:.0f}".format).rename(columns=str).reset_index(),
        "distances": pd.DataFrame(_distances(results)),
    }


def plot_scenes(results: Path) -> None:
    rows = read(results, "scenes-scales").query("protocol == 'scenes' and scale != 'all'")
    with figure(results / "scenes.png", height=3.8) as drawing:
        panels = drawing.subplots(1, len(TITLES), sharey=True)
        for axes, (data, title) in zip(panels, TITLES.items(), strict=True):
            for run, own in rows[rows["data"] == data].groupby("run", sort=False):
                recipe, _, close_ups = str(run).partition("-")
                look = series(("robust", "jitter", "plain").index(recipe))
                look |= {"ls": "--" if close_ups else "-", "label": recipe + _trained_on(str(run))}
                axes.plot(own["scale"].astype(int), own["accuracy"], **look)
            axes.set(title=title, xscale="log", ylim=(0, 1), xlabel="Size of the object")
            axes.set_xticks(own["scale"].astype(int), own["scale"] + "%")
            axes.minorticks_off()
            percent_axis(axes)
        lines = axes.get_legend_handles_labels()
        drawing.legend(*lines, loc="outside upper left", ncols=5, handlelength=4)


def _trained_on(run: str) -> str:
    return ", close-ups" if run.endswith("close-ups") else ""


def _lead(results: Path, data: str, run: str) -> str:
    rows = read(results, "scenes-differences").query("data == @data and run == @run")
    return "" if rows.empty else with_interval(rows.iloc[-1])


def _scenes(results: Path) -> Iterator[dict[str, str]]:
    rows = read(results, "scenes-scales").query("data in @TITLES")
    for (data, run), own in rows.groupby(["data", "run"], sort=False):
        accuracy = own.set_index(["protocol", "scale"])["accuracy"].map(percentage)
        name = f"`{run.partition('-')[0]}`{_trained_on(run)}"
        yield {
            "Data": TITLES[data] if run == "plain" else "",
            "Recipe": name,
            **{scale: accuracy["scenes", scale] for scale in ("100", "50", "25")},
            "All six": accuracy["scenes", "all"],
            "Over `jitter`": _lead(results, data, run),
            "Painted out": accuracy["scenes-painted-out", "all"],
        }


def _distances(results: Path) -> Iterator[dict[str, str]]:
    rows = read(results, "scenes-by").query("data == 'kth-tips' and column == 'distance'")
    pooled = read(results, "scenes-scales").query("data == 'kth-tips' and scale == 'all'")
    for run, own in rows.groupby("run", sort=False):
        yield {
            "Distance": f"`{run}`",
            **dict(zip(own["value"], own["accuracy"].map(percentage), strict=True)),
            "All": percentage(pooled.set_index("run")["accuracy"][run]),
            "Over `jitter`": _lead(results, "kth-tips", str(run)),
        }
