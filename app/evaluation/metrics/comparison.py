"""Models against a baseline, in the terms of the two papers."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from app.evaluation.metrics.intervals import paired_difference
from app.evaluation.predictions import by_model, by_scale, is_correct, least_scaled
from app.reporting.tables import ALL

SCALE_METRICS = ("accuracy", "precision", "recall")
CLASS_METRICS = ("sensitivity", "specificity")


def hit_rate(scores: ArrayLike, baseline: ArrayLike) -> tuple[int, int]:
    """On how many scales or classes a model strictly beats the baseline, and out of how many."""
    gains = np.subtract(scores, baseline).round(12)  # a tie of two averages stays a tie
    return int((gains > 0).sum()), int(np.isfinite(gains).sum())


def performance_drop(standard_error: float, scaled_error: float) -> float:
    """The relative growth of the error under scaling (Xu et al., Table 2)."""
    return (scaled_error - standard_error) / standard_error if standard_error else np.nan


def error_reduction(error: float, baseline_error: float) -> float:
    """The share of the baseline's error that a model removes (Xu et al., Table 2, last row)."""
    return (baseline_error - error) / baseline_error if baseline_error else np.nan


def gains(own: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """By scale, both accuracies and the paired difference. A side may hold a model's seeds."""
    sides = by_scale(baseline)
    return pd.DataFrame(
        {
            "scale": scale,
            "baseline": is_correct(sides[scale]).mean(),
            "own": is_correct(rows).mean(),
        }
        | paired_difference(rows, sides[scale])
        for scale, rows in by_scale(own).items()
    )


def difference_table(predictions: pd.DataFrame) -> pd.DataFrame:
    """Each model's accuracy minus the first's, from one protocol's predictions."""
    (_, baseline), *others = by_model(predictions)
    columns = ["model", "protocol", "scale", "difference", "difference_low", "difference_high"]
    tables = [gains(rows, baseline).assign(**keys)[columns] for keys, rows in others]
    return pd.concat(tables or [pd.DataFrame(columns=columns)], ignore_index=True)


def hit_rate_table(scales: pd.DataFrame, classes: pd.DataFrame) -> pd.DataFrame:
    """Kumar and Sharma's hit rates against the first model, from one protocol's two tables."""
    baseline, *others = scales["model"].unique()
    protocol = scales["protocol"].iloc[0]
    single_scales = scales[scales["scale"] != ALL]
    rows = []
    for model in others:
        for table, metrics in ((single_scales, SCALE_METRICS), (classes, CLASS_METRICS)):
            own, theirs = (table[table["model"] == name] for name in (model, baseline))
            for metric in metrics:
                hits, out_of = hit_rate(own[metric].to_numpy(), theirs[metric].to_numpy())
                rows.append((model, protocol, metric, hits, out_of))
    table = pd.DataFrame(rows, columns=["model", "protocol", "metric", "hits", "out_of"])
    return table.assign(hit_rate=table["hits"] / table["out_of"])


def summary_table(predictions: pd.DataFrame, costs: pd.DataFrame) -> pd.DataFrame:
    """Error, performance drop and cost under one protocol, against the first model.

    `costs` has each `model`'s `parameters`, `train_loss`, `train_seconds` and prediction `seconds`.
    """
    table = pd.DataFrame(
        keys | {"error": _error(least_scaled(rows)), "scaled_error": _error(rows), "n": len(rows)}
        for keys, rows in by_model(predictions)
    ).merge(costs)
    first = table.iloc[0]
    return table[["model", "protocol", "error", "scaled_error"]].assign(
        performance_drop=[*map(performance_drop, table["error"], table["scaled_error"])],
        error_reduction=table["error"].apply(error_reduction, args=(first["error"],)),
        scaled_error_reduction=table["scaled_error"].apply(
            error_reduction, args=(first["scaled_error"],)
        ),
        parameters=table["parameters"].astype("Int64"),
        train_loss=table["train_loss"],
        train_seconds=table["train_seconds"],
        training_cost=table["train_seconds"] / first["train_seconds"],
        images_per_second=table["n"] / table["seconds"],
        prediction_cost=table["seconds"] / first["seconds"],
    )


def _error(rows: pd.DataFrame) -> float:
    return float(1 - is_correct(rows).mean())
