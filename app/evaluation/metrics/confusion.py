"""Confusion matrices that stay readable, and small, at any number of classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from app.evaluation.predictions import (
    CLASS_COLUMNS,
    class_names_of,
    is_correct,
    labels_of,
    least_scaled,
)
from app.reporting.style import COLOURS, INK, figure, legible_apart

MOST_NAMED = 20
_MOST_CELLS = 200
_SHADES = LinearSegmentedColormap.from_list("shades", ["#f6f8fb", "#8fb4ec", COLOURS[0], "#122f66"])


def confusion_shares(
    labels: np.ndarray, predicted: np.ndarray, cell_of_class: np.ndarray
) -> np.ndarray:
    """The share of each row's images that went to each column; NaN in a row with no images.

    Classes may share a cell. A class whose cell is -1 is not shown, but still counts as an answer.
    """
    size = cell_of_class.max() + 1
    counts = np.zeros((size + 1, size + 1))
    np.add.at(counts, (cell_of_class[labels], cell_of_class[predicted]), 1)
    with np.errstate(invalid="ignore"):
        return (counts / counts.sum(axis=1, keepdims=True))[:-1, :-1]


def most_confused(predictions: pd.DataFrame, count: int) -> list[int]:
    """The classes of the commonest mistakes, with each pair side by side."""
    pairs = np.column_stack(labels_of(predictions))
    mistakes, times = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)
    ranked = mistakes[np.argsort(-times, kind="stable")].ravel().tolist()
    return list(dict.fromkeys(ranked + pairs[:, 0].tolist()))[:count]


def commonest_pairs(rows: pd.DataFrame, count: int) -> list[tuple[str, str, int, int]]:
    """The true class, the class that it is taken for, how often, and out of how many."""
    wrong, sizes = rows[~is_correct(rows)], rows["true_class"].value_counts()
    times = wrong.groupby(list(CLASS_COLUMNS), observed=True).size().nlargest(count)
    return [(true, taken, int(n), int(sizes[true])) for (true, taken), n in times.items()]


def named_classes(predictions: pd.DataFrame) -> list[int]:
    """Every class or, if they are too many to name, the most confused."""
    classes = len(class_names_of(predictions))
    return list(range(classes)) if classes <= MOST_NAMED else most_confused(predictions, MOST_NAMED)


def named_shares(predictions: pd.DataFrame, named: Sequence[int]) -> np.ndarray:
    cells = np.full(len(class_names_of(predictions)), -1)
    cells[list(named)] = range(len(named))
    return confusion_shares(*labels_of(predictions), cells)


def plot_confusion(predictions: pd.DataFrame, path: Path) -> Path:
    """Unscaled beside all scales; with many classes, an overview beside the most confused."""
    class_names, named = class_names_of(predictions), named_classes(predictions)
    classes = len(class_names)
    labels = legible_apart([class_names[at] for at in named], [f"#{at}" for at in named])
    height = float(np.interp(len(named), (2, 10, MOST_NAMED), (3.0, 4.7, 5.0)))

    with figure(path, height, texts=labels) as drawing:
        left, right = drawing.subplots(1, 2)
        if classes <= MOST_NAMED:
            unscaled = named_shares(least_scaled(predictions), named)
            _draw_named(left, unscaled, labels, "Unscaled")
            title = "All scales"
        else:
            _draw_overview(left, predictions, classes)
            title = f"The {len(named)} most confused, all scales"
        _draw_named(right, named_shares(predictions, named), labels, title)
    return path


def _draw(axes: Axes, shares: np.ndarray, title: str, **image: Any) -> None:
    axes.imshow(shares, cmap=_SHADES, interpolation="nearest", **image)
    axes.set(title=title, xlabel="Predicted class", ylabel="True class")
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _draw_named(axes: Axes, shares: np.ndarray, labels: Sequence[str], title: str) -> None:
    _draw(axes, shares, title, vmin=0, vmax=1)
    size = float(np.interp(len(labels), (4, 10, MOST_NAMED), (10, 8.5, 6.5)))
    upright = max(map(len, labels)) * len(labels) <= 24
    slant: dict[str, Any] = (
        {} if upright else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    )
    axes.set_xticks(range(len(labels)), labels, fontsize=size, **slant)
    axes.set_yticks(range(len(labels)), labels, fontsize=size)
    for row, column in np.argwhere(shares >= 0.005):
        share = shares[row, column]
        colour = "white" if share > 0.5 else INK
        text = f"{100 * share:.0f}"
        axes.text(
            column, row, text, ha="center", va="center", size=size - 1, c=colour, in_layout=False
        )


def _draw_overview(axes: Axes, predictions: pd.DataFrame, classes: int) -> None:
    block = -(-classes // _MOST_CELLS)
    shares = confusion_shares(*labels_of(predictions), np.arange(classes) // block)
    title = f"All {classes:,} classes" + (f", {block} to a cell" if block > 1 else "")
    end = len(shares) * block - 0.5
    # The root keeps rare mistakes visible.
    _draw(axes, np.sqrt(shares), title, vmin=0, vmax=1, extent=(-0.5, end, end, -0.5))
