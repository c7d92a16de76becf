"""Choosing on validation photos how windows are pooled, and how the first look joins them."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from app.layers.scan.windows import FLOOR, WindowPooling
from app.training.calibration import smoothed_loss, temperature

_USUAL = 0.55
_THRESHOLDS = _USUAL * 2.0 ** np.arange(-1, 2.4, 1 / 3)
_CANDIDATES = 4


class Scored(NamedTuple):
    """A model's logits for the validation photos."""

    logits: np.ndarray
    labels: np.ndarray

    @property
    def loss(self) -> float:
        return float(
            -log_softmax(self.logits, axis=1)[np.arange(len(self.labels)), self.labels].mean()
        )

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.logits.argmax(1) == self.labels))


def fitted_pooling(
    logits: np.ndarray, scores: np.ndarray, labels: np.ndarray, usual: float, margins: np.ndarray
) -> tuple[WindowPooling, Scored]:
    """The most probable pooling. A few photos cannot settle it alone, so there are priors.

    They favour the maximum, a threshold near a half, and that the class whose template has the
    smallest margin has no object. One with an infinite margin has an object.
    """
    found = [WindowPooling(usual, counts)(logits, scores)["evidence"] for counts in (False, True)]
    ranked, options = np.argsort(margins, kind="stable")[:_CANDIDATES], []
    weakest = ranked[np.isfinite(margins[ranked])].tolist()
    truth = np.eye(logits.shape[-1] - 1)[labels]
    hypotheses = [(None, _USUAL), *itertools.product(weakest, _THRESHOLDS.tolist())]
    for counts, (label, threshold) in itertools.product((False, True), hypotheses):
        evidence = np.array(found[counts])
        if label is not None:
            evidence[:, label] = threshold + FLOOR
        heat = temperature(pooled := np.log(evidence), labels)
        penalty = 3 * counts + np.log(threshold / _USUAL) ** 2 * (2 if counts else 12)
        penalty += {ranked[0]: 0, None: 3}.get(label, 5)
        # The Brier score, since a few objects that the scan missed would dominate a likelihood.
        cost = 2 * np.square(softmax(pooled / heat, axis=1) - truth).sum() + penalty
        options.append((cost, (usual, counts, label, threshold, heat), pooled / heat))
    _, arguments, pooled = min(options, key=lambda option: option[0])
    return WindowPooling(*arguments, name="window_pooling"), Scored(pooled, labels)


def blend_weights(scan: Scored, context: Scored) -> tuple[float, float]:
    """What multiplies each one's logits in their sum. A prior draws both towards 0.75."""

    def cost(logs: np.ndarray) -> float:
        logits = np.exp(logs[0]) * scan.logits + np.exp(logs[1]) * context.logits
        prior = 2 * np.square(logs - np.log(0.75)).sum()
        return len(scan.labels) * smoothed_loss(logits, scan.labels) + prior

    first, second = np.exp(minimize(cost, np.zeros(2)).x).tolist()
    return first, second


def blended(scan: Scored, context: Scored) -> Scored:
    first, second = blend_weights(scan, context)
    return Scored(first * scan.logits + second * context.logits, scan.labels)
