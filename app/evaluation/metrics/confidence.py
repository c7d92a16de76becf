"""Calibration of a model's probabilities, and coverage and accuracy at each threshold."""

import numpy as np
import pandas as pd

from app.evaluation.metrics.intervals import accuracy_row
from app.evaluation.predictions import by_model_and_scale, is_correct

_THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_BINS = 10
_FEWEST_PLOTTED = 5


def calibration_table(predictions: pd.DataFrame) -> pd.DataFrame:
    """`calibration.csv`: the expected calibration error of the top answer (Guo et al. 2017)."""
    return pd.DataFrame(
        keys
        | {
            "images": len(rows),
            "probability": rows["probability"].mean(),
            "accuracy": is_correct(rows).mean(),
            "calibration_error": calibration_error(rows),
        }
        for keys, rows in by_model_and_scale(predictions)
    )


def calibration_error(rows: pd.DataFrame) -> float:
    gaps = (is_correct(rows) - rows["probability"].astype(float)).groupby(_bins(rows)).sum()
    return float(gaps.abs().sum() / len(rows))


def error_by_luck(rows: pd.DataFrame) -> float:
    """About the calibration error that a perfectly calibrated model shows on so few answers."""
    variances = (rows["probability"] * (1 - rows["probability"])).groupby(_bins(rows)).sum()
    return float(np.sqrt(2 / np.pi * variances.clip(lower=0)).sum() / len(rows))


def reliability(rows: pd.DataFrame) -> pd.DataFrame:
    """The mean probability and the accuracy of each bin that has enough answers to plot."""
    table = pd.DataFrame(
        {"probability": part["probability"].mean()} | accuracy_row(part)
        for _, part in rows.groupby(_bins(rows))
    )
    return table[table["images"] >= min(_FEWEST_PLOTTED, table["images"].max())]


def threshold_table(predictions: pd.DataFrame) -> pd.DataFrame:
    """`thresholds.csv`."""
    return pd.DataFrame(
        keys | row for keys, rows in by_model_and_scale(predictions) for row in thresholds(rows)
    )


def thresholds(rows: pd.DataFrame) -> list[dict[str, float]]:
    """The share of the answers that reach each probability, and the accuracy of those."""
    kept = {threshold: rows["probability"] >= threshold for threshold in _THRESHOLDS}
    return [
        {"threshold": threshold, "coverage": is_kept.mean()} | accuracy_row(rows[is_kept])
        for threshold, is_kept in kept.items()
    ]


def confident_mistakes(rows: pd.DataFrame, count: int) -> list[pd.DataFrame]:
    """The wrong answers with the highest probability, a table for each pair of classes."""
    wrong = rows[~is_correct(rows)].drop_duplicates("source").nlargest(count, "probability")
    pairs = wrong.groupby(["true_class", "predicted_class"], observed=True, sort=False)
    return sorted((pair for _, pair in pairs), key=len, reverse=True)


def _bins(rows: pd.DataFrame) -> np.ndarray:
    return np.digitize(rows["probability"], np.arange(1, _BINS) / _BINS)
