"""95% intervals. The unit is always the source image: its scaled copies tend to fail together."""

import numpy as np
from scipy.special import ndtri

_TAILS = (0.025, 0.975)
_RESAMPLES = 10_000


def accuracy_interval(correct: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for the mean of `correct`, (scales, images), at its effective size.

    The effective size is the number of independent answers that would vary as much as the
    images' own mean scores do (Kish's design effect). It runs from one an image, when the copies
    always agree or there is one scale, to one a copy.
    """
    scores = correct.mean(axis=0)
    share, variance = scores.mean(), scores.var()
    worth = share * (1 - share) / variance if variance > 0 else 1
    size = len(scores) * np.clip(worth, 1, len(correct))

    z = ndtri(_TAILS[1])
    centre = share + z**2 / (2 * size)
    margin = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2))
    low, high = np.array([centre - margin, centre + margin]) / (1 + z**2 / size)
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


def paired_interval(correct: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """Percentile bootstrap of a gain in accuracy; both arguments are (scales, images).

    An image is drawn with all its copies and both models' answers. Its gain can take only a few
    values, so drawing how often each value occurs is the same as drawing images, at a cost that
    does not grow with their number.
    """
    scales, images = correct.shape
    # One side may have more seeds than the other, so its answers weigh less each.
    gain = correct.sum(axis=0) - baseline.sum(axis=0) * (scales / len(baseline))
    gains, counts = np.unique(gain, return_counts=True)
    draws = np.random.default_rng(0).multinomial(images, counts / images, _RESAMPLES)
    low, high = np.quantile(draws @ gains / (scales * images), _TAILS)
    return float(low), float(high)
