"""Curves: metrics against scale, and training against epochs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from app.reporting.style import COLOURS, INK, MUTED, figure, legible, percent_axis, series
from app.reporting.tables import ALL


def plot_by_scale(
    scales: pd.DataFrame,
    path: Path,
    metric: str = "accuracy",
    steady: tuple[int, int] | None = None,
) -> Path:
    """One line a model, from one protocol's rows of `scales.csv` with a `model` column."""
    curves = scales[scales["scale"] != ALL].astype({"scale": int})
    labels = _model_labels(curves["model"].unique().tolist())
    with figure(path, height=3.9, texts=labels) as drawing:
        axes = drawing.subplots()
        for number, (_, rows) in enumerate(curves.groupby("model", sort=False)):
            curve = rows.sort_values("scale")
            axes.plot(curve["scale"], curve[metric], clip_on=False, zorder=3, **series(number))
            if metric == "accuracy":
                band = curve["scale"], curve["accuracy_low"], curve["accuracy_high"]
                axes.fill_between(*band, color=series(number)["color"], alpha=0.14, linewidth=0)
        if len(labels) > 1:
            _legend(drawing, axes.lines, labels)
        else:
            _write_values(axes, curves["scale"], curves[metric])
        if steady and steady[0] < steady[1]:
            axes.axvspan(*steady, color=COLOURS[2], alpha=0.08, linewidth=0)
            middle = sum(steady) / 2
            axes.text(middle, 0.03, "steady", color=COLOURS[2], horizontalalignment="center")
        ticks = sorted(curves["scale"].unique())
        axes.set_xticks(ticks, [f"{scale}%" for scale in ticks])
        if 100 in ticks:
            axes.axvline(100, color=MUTED, linewidth=0.8, linestyle=":", zorder=1)
        axes.set(xlabel="Scale of the test image", ylabel=metric.capitalize(), ylim=(0, 1.04))
        percent_axis(axes)
    return path


def plot_training(histories: dict[str, pd.DataFrame], path: Path) -> Path:
    """Loss and accuracy by epoch. A model with no history keeps its colour free."""
    labels = _model_labels(list(histories))
    with figure(path, height=3.4, texts=labels) as drawing:
        loss, accuracy = drawing.subplots(1, 2)
        keys = {}
        for number, history in enumerate(histories.values()):
            if history.empty:
                continue
            style = series(number) | ({"marker": ""} if len(history) > 30 else {})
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
        _legend(drawing, list(keys), list(keys.values()))
    return path


def _model_labels(names: Sequence[str]) -> list[str]:
    return [legible(name, f"model {number}") for number, name in enumerate(names, 1)]


def _legend(drawing: Figure, lines: Sequence[Line2D], labels: Sequence[str]) -> None:
    columns = min(len(labels), 110 // (max(map(len, labels)) + 8))
    legend = drawing.legend(lines, ["-"] * len(labels), loc="outside upper left", ncols=columns)
    # Set afterwards, because matplotlib may hide a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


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
