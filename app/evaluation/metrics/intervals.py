"""95% intervals. The unit is a group of related images, or else the image with its scaled copies,
since the answers within one tend to fail together."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from app.evaluation.predictions import is_correct

_RESAMPLES = 10_000
_FEWEST_DIFFERING = 6
"""Five units fall the same way once in 16 times by luck, but their bootstrap leaves out zero."""


def effective_size(predictions: pd.DataFrame) -> float:
    """The number of independent answers that would vary as much as the units' own scores do.

    It runs from one a unit, if its answers all agree, to one an answer (Kish's design effect).
    """
    hits, answers = _by_unit(predictions).to_numpy(float).T
    total = answers.sum()
    share = hits.sum() / total
    variance = np.square(hits - share * answers).sum() / total**2
    fewest = total**2 / np.square(answers).sum()
    return np.clip(share * (1 - share) / variance, fewest, total) if variance > 1e-20 else fewest


def accuracy_row(predictions: pd.DataFrame) -> dict[str, float]:
    """The columns that every table of accuracies has. With no answers, the rates are NaN."""
    low, high = accuracy_interval(predictions) if len(predictions) else (np.nan, np.nan)
    counted = {"images": len(predictions), "accuracy": is_correct(predictions).mean()}
    return counted | {"accuracy_low": low, "accuracy_high": high}


def accuracy_interval(predictions: pd.DataFrame) -> tuple[float, float]:
    """Wilson's interval at the effective size."""
    share, size = is_correct(predictions).mean(), effective_size(predictions)
    z = _critical_value(predictions)
    centre = share + z**2 / (2 * size)
    margin = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2))
    low, high = np.array([centre - margin, centre + margin]) / (1 + z**2 / size)
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


def tested_counts(predictions: pd.DataFrame) -> tuple[int, int]:
    """The right answers and the total of an independent sample with the same interval."""
    size = effective_size(predictions) * (ndtri(0.975) / _critical_value(predictions)) ** 2
    size = max(round(size), 1)
    return round(is_correct(predictions).mean() * size), size


def paired_difference(own: pd.DataFrame, baseline: pd.DataFrame) -> dict[str, float]:
    """A gain in accuracy on the same images, with its percentile bootstrap.

    A unit is drawn with all its answers on both sides. Units have few different gains, so drawing
    how often each occurs is the same as drawing units, at a cost that does not grow with them.
    """
    ours = _by_unit(own)
    theirs = _by_unit(baseline).loc[ours.index]
    # One side may have more seeds than the other, so its answers weigh less each.
    gains = ours["sum"] - theirs["sum"] * ours["size"] / theirs["size"]
    kinds, counts = np.unique(np.column_stack([gains, ours["size"]]), axis=0, return_counts=True)
    random = np.random.default_rng(0)
    draws = (
        random.multinomial(len(ours), counts / len(ours), 500) for _ in range(_RESAMPLES // 500)
    )
    gained, answers = np.concatenate([each @ kinds for each in draws]).T
    low, high = bootstrap_interval(gained / answers, own)
    if np.count_nonzero(gains) < _FEWEST_DIFFERING:
        low, high = min(low, 0.0), max(high, 0.0)
    difference = gains.sum() / len(own)
    return {"difference": difference, "difference_low": low, "difference_high": high}


def bootstrap_interval(resampled: np.ndarray, predictions: pd.DataFrame) -> tuple[float, float]:
    """Percentiles of a score's resamples, which lie further out if the groups are few."""
    levels = ndtr(np.array([-1, 1]) * _critical_value(predictions)).round(9)
    low, high = np.quantile(resampled, levels)
    return low, high


def _critical_value(predictions: pd.DataFrame) -> float:
    """The normal quantile or, with groups, Student's t with a small-sample correction."""
    if "group" not in predictions:
        return ndtri(0.975)
    groups = max(predictions["group"].nunique(), 2)
    return stdtrit(groups - 1, 0.975) * np.sqrt(groups / (groups - 1))


def _by_unit(predictions: pd.DataFrame) -> pd.DataFrame:
    """The number of right answers, and of all."""
    units = predictions["group" if "group" in predictions else "source"].to_numpy()
    return is_correct(predictions).groupby(units, sort=False).agg(["sum", "size"])
