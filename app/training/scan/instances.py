"""Multiple-instance learning: from a label for each photo to a classifier of windows.

A window shows its photo's class or the background. Before each epoch, the model so far estimates
which, and the epoch trains on windows and labels that are drawn from those estimates.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata


@dataclass(frozen=True)
class Bags:
    """The windows that the scan found in some photos. Arrays are (photos, windows, ...)."""

    values: np.ndarray
    """Crops, or a backbone's features of them."""
    squares: np.ndarray
    scores: np.ndarray
    responses: np.ndarray
    """Of the template of the photo's own class."""
    labels: np.ndarray
    """(photos,)."""

    @property
    def ranks(self) -> np.ndarray:
        return rankdata(-self.scores, "min", axis=1)

    @property
    def prior(self) -> np.ndarray:
        """Each window's chance of being the one that shows the photo's class."""
        return softmax(8 * self.responses - np.log(self.ranks), axis=1)

    def likeliest(self, photos: np.ndarray) -> np.ndarray:
        """The values of those photos' windows that have the highest `prior`."""
        return self.values[photos, self.prior[photos].argmax(1)]


def drawn_windows(
    bags: Bags, probabilities: np.ndarray | None, size: tuple[int, int], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The flat positions and the labels of an epoch's windows, both of `size` (steps, batch).

    Half are likely to show their photo's class, which is label 1 + class. The others are windows
    that the model takes for another class. Without `probabilities`, the prior stands in.
    """
    prior, labels, rank = bags.prior, bags.labels, 1 / bags.ranks
    if probabilities is None:
        likely = prior * bags.responses.max(1, keepdims=True).clip(0.01, 1)
        hard, is_own = rank * (1 - prior) + 1e-9, np.zeros_like(prior)
    else:
        probabilities = probabilities.reshape(*prior.shape, -1)
        background = probabilities[..., 0]
        own = np.take_along_axis(probabilities, 1 + labels[:, None, None], axis=2)[..., 0]
        likely = np.square(own) * (prior + 0.1) + 1e-20
        likely = likely / likely.sum(1, keepdims=True) * np.sqrt(own.max(1, keepdims=True) + 1e-9)
        hard = np.maximum(1 - background - own, 0) + 0.05 * rank * (1 - own) + 1e-9
        is_own = own / (own + background + 1e-9)
    likely = likely / np.sqrt(np.bincount(labels)[labels, None])  # rare classes come more often
    half = (size[0], size[1] // 2)
    positives, negatives = (
        random.choice(prior.size, half, p=weights.ravel() / weights.sum())
        for weights in (likely.astype(float), hard.astype(float))
    )
    shows = np.hstack([np.ones(half, bool), random.random(half) < is_own.ravel()[negatives]])
    positions = np.hstack([positives, negatives])
    return positions, np.where(shows, 1 + labels[positions // prior.shape[1]], 0)
