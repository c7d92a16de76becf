"""Curves: metrics against scale, and training against epochs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from app.reporting.style import (
    COLOURS,
    INK,
    MUTED,
    Plot,
    is_narrow,
    legend,
    legible,
    legible_apart,
    panels,
    percent_axis,
    series,
)
from app.reporting.tables import ALL
from pipelines.views.protocols import scale_noun


def plot_by_scale(
    scales: pd.DataFrame,
    path: Path,
    metric: str = "accuracy",
    steady: tuple[int, int] | None = None,
    control: pd.DataFrame | None = None,
) -> Plot:
    """One line a model, from one protocol's rows of `scales.csv` with a `model` column.

    The rows of `control` give each model a dashed line too.
    """
    curves = scales[scales["scale"] != ALL].astype({"scale": int})
    noun = scale_noun(scales["protocol"].iloc[0]).capitalize()
    labels = _model_labels(curves["model"].unique().tolist())
    plot = Plot(path)
    for drawing in plot.figures(height=3.9, texts=labels):
        axes = drawing.subplots()
        for number, (_, rows) in enumerate(curves.groupby("model", sort=False)):
            curve = rows.sort_values("scale")
            axes.plot(curve["scale"], curve[metric], clip_on=False, zorder=3, **series(number))
            if metric == "accuracy":
                band = curve["scale"], curve["accuracy_low"], curve["accuracy_high"]
                axes.fill_between(*band, color=series(number)["color"], alpha=0.14, linewidth=0)
        keys = dict(zip(axes.lines, labels, strict=True))
        if control is not None:
            dashed = control[control["scale"] != ALL].astype({"scale": int})
            for number, (_, rows) in enumerate(dashed.groupby("model", sort=False)):
                axes.plot(rows["scale"], rows[metric], "--", lw=1.2, c=series(number)["color"])
            keys[Line2D([], [], color=MUTED, linestyle="--", linewidth=1.2)] = "object painted out"
        if len(keys) > 1:
            legend(drawing, list(keys), list(keys.values()))
        if len(labels) == 1 and not is_narrow(drawing):
            _write_values(axes, curves["scale"], curves[metric])
        if steady and steady[0] < steady[1]:
            axes.axvspan(*steady, color=COLOURS[2], alpha=0.08, linewidth=0)
            middle = sum(steady) / 2
            axes.text(middle, 0.03, "steady", color=COLOURS[2], horizontalalignment="center")
        ticks = sorted(curves["scale"].unique())
        unit, title, size = "%", f"{noun} of the test image", 9.5
        if is_narrow(drawing):
            unit, title, size = "", f"{noun}, in percent", 8.5
        axes.set_xticks(ticks, [f"{scale}{unit}" for scale in ticks], size=size)
        if 100 in ticks:
            axes.axvline(100, color=MUTED, linewidth=0.8, linestyle=":", zorder=1)
        axes.set(xlabel=title, ylabel=metric.capitalize(), ylim=(0, 1.04))
        percent_axis(axes)
    return plot


def plot_by_value(
    by: pd.DataFrame, values: Sequence[str], ordered: int, path: Path, measure: str = "Accuracy"
) -> Plot:
    """These values of one column in `by.csv`, with a line through the first `ordered` of them."""
    labels = _model_labels(by["model"].unique().tolist())
    ticks = legible_apart(values, [f"#{number}" for number in range(1, len(values) + 1)])
    title, letters = legible(by["column"].iloc[0], ""), max(map(len, ticks)) * len(ticks)
    plot = Plot(path)
    for drawing in plot.figures(height=3.9 + (letters > 135), texts=[*labels, *ticks, title]):
        axes, keys = drawing.subplots(), []
        for number, (_, own) in enumerate(by.groupby("model", sort=False)):
            rows, style = own.set_index("value").loc[values], series(number)
            places = np.arange(len(rows)) + (number - (len(labels) - 1) / 2) * 0.3 / len(labels)
            ends = rows["accuracy_low"], rows["accuracy_high"]
            axes.vlines(places, *ends, color=style["color"], alpha=0.35, linewidth=4)
            axes.plot(places[:ordered], rows["accuracy"].iloc[:ordered], color=style["color"])
            keys += axes.plot(places, rows["accuracy"], linestyle="", zorder=3, **style)
        if len(labels) > 1:
            legend(drawing, keys, labels)
        axes.set_xticks(range(len(ticks)), ticks)
        if is_narrow(drawing) and letters > 32:
            axes.tick_params("x", labelrotation=90)
            drawing.set_figheight(3 + 0.07 * max(map(len, ticks)) + 0.2 * len(labels))
        elif letters > 135:
            for label in axes.get_xticklabels():
                label.set(rotation=35, ha="right", rotation_mode="anchor")
        axes.set(xlabel=title, ylabel=measure, xlim=(-0.5, len(ticks) - 0.5), ylim=(0, 1.04))
        percent_axis(axes)
    return plot


def plot_reliability(views: dict[str, dict[str, pd.DataFrame]], path: Path) -> Plot:
    """Accuracy against probability, from `confidence.reliability` by title and then by model."""
    labels = _model_labels(list(next(iter(views.values()))))
    plot = Plot(path)
    for drawing in plot.figures(height=3.9, texts=labels):
        for axes, title in zip(panels(drawing, len(views)), views, strict=True):
            axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle=":")
            for number, bins in enumerate(views[title].values()):
                ends, style = (bins["accuracy_low"], bins["accuracy_high"]), series(number)
                axes.vlines(bins["probability"], *ends, color=style["color"], alpha=0.25, lw=3)
                axes.plot(bins["probability"], bins["accuracy"], clip_on=False, zorder=3, **style)
            axes.set(title=title, xlabel="Probability of the answer", ylabel="Accuracy")
            axes.set(xlim=(0, 1.02), ylim=(0, 1.04))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            percent_axis(axes)
        if len(labels) > 1:
            legend(drawing, axes.lines[1:], labels)
    return plot


def plot_training(histories: dict[str, pd.DataFrame], path: Path) -> Plot:
    """Loss and accuracy by epoch. A model with no history keeps its colour free."""
    labels = _model_labels(list(histories))
    plot = Plot(path)
    for drawing in plot.figures(height=3.4, texts=labels):
        loss, accuracy = panels(drawing, 2)
        keys = {}
        for number, history in enumerate(histories.values()):
            if history.empty:
                continue
            style: dict[str, Any] = series(number) | ({"marker": ""} if len(history) > 30 else {})
            for axes, column in ((loss, "loss"), (accuracy, "accuracy")):
                axes.plot(history["epoch"], history[column], "--", lw=1.2, ms=2.5, **style)
                (line,) = axes.plot(history["epoch"], history[f"val_{column}"], ms=4, **style)
            keys[line] = labels[number]
        for axes, title in ((loss, "Loss"), (accuracy, "Accuracy")):
            axes.set(title=title, xlabel="Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        percent_axis(accuracy)
        key = MUTED if len(histories) > 1 else COLOURS[0]
        keys = keys if len(histories) > 1 else {}
        keys[Line2D([], [], color=key, linestyle="--", linewidth=1.2)] = "training"
        keys[Line2D([], [], color=key)] = "validation"
        legend(drawing, list(keys), list(keys.values()))
    return plot


def _model_labels(names: Sequence[str]) -> list[str]:
    return legible_apart(names, [f"model {number}" for number in range(1, len(names) + 1)])


def _write_values(axes: Axes, scales: pd.Series, values: pd.Series) -> None:
    for scale, value in zip(scales, values, strict=True):
        axes.annotate(
            f"{value:.1%}",
            (scale, value),
            xytext=(0, 11),
            textcoords="offset points",
            horizontalalignment="center",
            color=INK,
        )
