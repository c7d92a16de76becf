"""The tables of Xu et al. In a cell, our figure comes first and the published one in brackets."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from app.evaluation.metrics.comparison import performance_drop
from benchmarks.experiments.figures import NOT_RUN, accuracy, gain, has_run, percentage, read
from benchmarks.reproduction import published
from benchmarks.reproduction.steps import COLUMN_RECIPES, SEEDS

_METHODS = ["untransformed", "sampled", "transformed", "pooling"]


def tables(results: Path) -> dict[str, pd.DataFrame]:
    return {
        "sicnn-errors": pd.DataFrame(_errors(results)),
        "sicnn-against-cnn": pd.DataFrame(_against_cnn(results)),
        "sicnn-maxout": pd.DataFrame(_maxout(results)),
        "sicnn-invariance": pd.DataFrame(_invariance(results)),
        "sicnn-columns": _columns(results),
    }


def _beside(ours: float, theirs: float) -> str:
    own = NOT_RUN if np.isnan(ours) else percentage(ours, 2)
    return own + ("" if np.isnan(theirs) else f" [{percentage(theirs, 2)}]")


def _errors(results: Path) -> Iterator[dict[str, object]]:
    seconds = read(results, "runs").set_index("run")["train_seconds"]
    for recipe in COLUMN_RECIPES:
        run, theirs = f"cifar10-{recipe}", published.ERRORS[recipe]
        if not has_run(results, run):
            yield {"Recipe": f"`{recipe}`", "Error": _beside(np.nan, theirs["error"])}
            continue
        ours = [1 - accuracy(results, run, scale) for scale in ("100", "all")]
        printed = [theirs.get(key, np.nan) for key in ("error", "scaled_error")]
        cost = f"{seconds[run] / seconds['cifar10-cnn']:.2f}"
        yield {
            "Recipe": f"`{recipe}`",
            "Error": _beside(ours[0], printed[0]),
            "Error, `center-crops`": _beside(ours[1], printed[1]),
            "Performance drop": _beside(performance_drop(*ours), performance_drop(*printed)),
            "Cost": cost + (f" [{theirs['cost']}]" if "cost" in theirs else ""),
        }


def _against_cnn(results: Path) -> Iterator[dict[str, object]]:
    runs = read(results, "runs").set_index("run")
    titles = {"sicnn": "`sicnn`"} | {f"sicnn-{seed}": f"Seed {seed}" for seed in SEEDS[1:]}
    titles |= {recipe: f"`{recipe}`" for recipe in COLUMN_RECIPES[2:]}
    for name, title in titles.items():
        if not has_run(results, run := f"cifar10-{name}"):
            continue
        yield {
            "Recipe": title,
            "Points over `cnn`, unscaled": gain(results, run, "100"),
            "Points over `cnn`, `center-crops`": gain(results, run, "all"),
            "Training error": percentage(1 - runs["train_accuracy"][run]),
        }


def _maxout(results: Path) -> Iterator[dict[str, object]]:
    titles = {
        "maxout": "`maxout`",
        "vote": "Its vote with `sicnn`",
        "maxout-sicnn": "`maxout-sicnn`",
    }
    for model, title in titles.items():
        run = f"cifar10-{model}"
        error = 1 - accuracy(results, run, "100") if has_run(results, run) else np.nan
        yield {
            "Model": title,
            "Error": _beside(error, published.ERRORS[model]["error"]),
            "Points over `maxout`": gain(results, run, "100"),
        }


def _invariance(results: Path) -> Iterator[dict[str, object]]:
    for image, rows in read(results, "invariance").groupby("image", sort=False):
        ours, theirs = rows[_METHODS].to_numpy(), published.TABLE_1[str(image)]
        for name, own, printed in zip(("random", "`cnn`", "`sicnn`"), ours, theirs, strict=True):
            cells = zip(_METHODS, map(_beside, own, printed), strict=True)
            yield {"Image": image, "Filters": name} | {key.title(): cell for key, cell in cells}


def _columns(results: Path) -> pd.DataFrame:
    counts = read(results, "favourites").pivot_table("images", "column_size", "scale", "sum")
    table = counts.div(counts.sum(axis=1), axis=0).map(percentage)
    table = table.rename(columns="Top images at {}%".format)
    curves = read(results, "responses").pivot_table(
        "mean_relative_activation", "column_size", "scale"
    )
    table["Size of the peak response"] = curves.idxmax(axis=1) + "%"
    return table.rename(index="{0}x{0}".format).rename_axis("Column").reset_index()
