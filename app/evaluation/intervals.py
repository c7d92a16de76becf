"""95% intervals. The unit is always the source image: its scaled copies tend to fail together."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from app.evaluation.predictions import is_correct

_TAILS = (0.025, 0.975)
_RESAMPLES = 10_000


def accuracy_interval(predictions: pd.DataFrame) -> tuple[float, float]:
    """Wilson's interval at the effective size.

    That is the number of independent answers that would vary as much as the units' own scores do
    (Kish's design effect). It runs from one a unit, if its answers all agree, to one an answer.
    """
    hits, answers = _by_unit(predictions).to_numpy(float).T
    total = answers.sum()
    share = hits.sum() / total
    variance = np.square(hits - share * answers).sum() / total**2
    fewest = total**2 / np.square(answers).sum()
    size = np.clip(share * (1 - share) / variance, fewest, total) if variance > 1e-20 else fewest
    z = ndtri(_TAILS[1])
    centre = share + z**2 / (2 * size)
    margin = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2))
    low, high = np.array([centre - margin, centre + margin]) / (1 + z**2 / size)
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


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
    low, high = np.quantile(gained / answers, _TAILS)
    difference = gains.sum() / len(own)
    return {"difference": difference, "difference_low": low, "difference_high": high}


def _by_unit(predictions: pd.DataFrame) -> pd.DataFrame:
    """The number of right answers, and of all."""
    return is_correct(predictions).groupby(predictions["source"], sort=False).agg(["sum", "size"])
