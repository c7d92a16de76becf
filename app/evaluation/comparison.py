"""Models against a baseline, in the terms of the two papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from app.evaluation.answers import ALL, UNSCALED, Answers
from app.evaluation.intervals import paired_interval

SCALE_METRICS = ("accuracy", "precision", "recall")
CLASS_METRICS = ("sensitivity", "specificity")


@dataclass(frozen=True)
class Effort:
    """What it took to make a model, as far as is known."""

    parameters: float = np.nan
    train_seconds: float = np.nan
    train_loss: float = np.nan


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


def difference_table(models: Sequence[Answers]) -> pd.DataFrame:
    """Each model's accuracy minus the first's, by scale, with a paired 95% interval."""
    baseline, *others = models
    rows = []
    for model in others:
        for scale in model.scales_and_all:
            own, theirs = (answers.correct[answers.rows(scale)] for answers in (model, baseline))
            gain = own.mean() - theirs.mean()
            rows.append((model.model, model.protocol, scale, gain, *paired_interval(own, theirs)))
    columns = ["model", "protocol", "scale", "difference", "difference_low", "difference_high"]
    return pd.DataFrame(rows, columns=columns)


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


def summary_table(models: Sequence[Answers], efforts: Mapping[str, Effort]) -> pd.DataFrame:
    """Error, performance drop and cost. Costs are multiples of the first model's."""
    baseline = models[0]
    rows = []
    for model in models:
        effort = efforts[model.model]
        error, scaled_error = _error(model, UNSCALED), _error(model, ALL)
        rows.append(
            {
                "model": model.model,
                "protocol": model.protocol,
                "error": error,
                "scaled_error": scaled_error,
                "performance_drop": performance_drop(error, scaled_error),
                "error_reduction": error_reduction(error, _error(baseline, UNSCALED)),
                "scaled_error_reduction": error_reduction(scaled_error, _error(baseline, ALL)),
                "parameters": effort.parameters,
                "train_loss": effort.train_loss,
                "train_seconds": effort.train_seconds,
                "training_cost": np.nan,
                "images_per_second": model.correct.size / model.seconds,
                "prediction_cost": model.seconds / baseline.seconds,
            }
        )
    table = pd.DataFrame(rows).astype({"parameters": "Int64"})
    return table.assign(training_cost=table["train_seconds"] / table["train_seconds"].iloc[0])


def _error(answers: Answers, scale: int | str) -> float:
    return float(1 - answers.correct[answers.rows(scale)].mean())
