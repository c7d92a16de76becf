"""Comparing two runtimes' candidates, whose order and merging can differ by rounding."""

import numpy as np

from scaleproof.inference.classifier import Outputs
from scaleproof.inference.objects import CANDIDATES

MOST_UNMATCHED = 0.1
"""A near tie changes a few candidates. A wrong conversion changes nearly all of them."""


def cluttered(images: np.ndarray) -> np.ndarray:
    """Paint rings of many sizes on uint8 (n, H, W, c), since smooth images give no candidates."""
    random, (_, height, width, channels) = np.random.default_rng(0), images.shape
    rows, columns = np.ogrid[:height, :width]
    for image in images:
        for radius in np.geomspace(80, 5, 60):
            y, x = random.uniform(0, (height, width))
            distances = np.hypot(rows - y, (columns - x) * random.uniform(0.7, 1.4)) / radius
            for share in (1, 0.75, 0.3):
                inside = distances < share
                noise = random.integers(0, 32, (inside.sum(), channels))  # which breaks ties
                image[inside] = random.choice([0, 112, 224], channels) + noise
    return images


def unmatched_share(expected: Outputs, actual: Outputs, tolerance: float) -> float:
    """The share of all candidates' probability that has no equal in the other runtime's."""
    unmatched = total = 0.0
    for first, second in zip(_rows(expected), _rows(actual), strict=True):
        equal = np.abs(first[:, None] - second).max(-1) <= tolerance
        unmatched += first[~equal.any(1), -1].sum() + second[~equal.any(0), -1].sum()
        total += first[:, -1].sum() + second[:, -1].sum()
    return float(unmatched / total) if total else 0.0


def is_decided_alike(
    expected: Outputs, actual: Outputs, threshold: float, tolerance: float
) -> np.ndarray:
    """For each image, false if rounding may have changed the object that gives its answer."""
    first, second = _rows(expected)[:, 0], _rows(actual)[:, 0]
    is_tie = np.abs(first[:, -1] - second[:, -1]) <= tolerance
    is_other = np.abs(first - second).max(-1) > tolerance
    return ~(is_tie & (is_other | ((first[:, -1] >= threshold) != (second[:, -1] >= threshold))))


def _rows(outputs: Outputs) -> np.ndarray:
    """(images, K, 6): the corners, the class and the probability."""
    return np.dstack([outputs[name] for name in CANDIDATES])
