"""One model's answers under one protocol, from which every metric and plot is made."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

UNSCALED = 100
ALL = "all"


@dataclass(frozen=True)
class Answers:
    """Column i of `predicted` and `probability` holds the scaled copies of source image i."""

    model: str
    protocol: str
    scales: tuple[int, ...]
    labels: np.ndarray
    """(images,)."""
    predicted: np.ndarray
    """(scales, images)."""
    probability: np.ndarray
    """Of the predicted class, (scales, images)."""
    seconds: float = 0.0
    """Spent inside the model."""

    @cached_property
    def correct(self) -> np.ndarray:
        """(scales, images)."""
        return self.predicted == self.labels

    @property
    def scales_and_all(self) -> tuple[int | str, ...]:
        return (*self.scales, ALL)

    def rows(self, scale: int | str) -> list[int]:
        """The rows of one scale, or of `all`."""
        return [row for row, own in enumerate(self.scales) if scale in (own, ALL)]

    def pairs(self, scale: int | str) -> tuple[np.ndarray, np.ndarray]:
        """True and predicted classes at one scale, or pooled over `all`."""
        rows = self.rows(scale)
        return np.tile(self.labels, len(rows)), self.predicted[rows].ravel()
