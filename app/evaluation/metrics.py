"""The rows of `scales.csv`, `classes.csv` and `predictions.csv`, and what the report draws out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from app.evaluation.answers import ALL, UNSCALED, Answers
from app.evaluation.intervals import accuracy_interval

STEADY_MARGIN = 0.02


def scale_table(answers: Answers) -> pd.DataFrame:
    """One row a scale, then `all`. Precision and recall average the classes that have images."""
    rows = []
    for scale in answers.scales_and_all:
        correct = answers.correct[answers.rows(scale)]
        low, high = accuracy_interval(correct)
        images, claimed, hits = _counts(*answers.pairs(scale))
        present = images > 0
        rows.append(
            {
                "scale": scale,
                "images": correct.size,
                "accuracy": correct.mean(),
                "accuracy_low": low,
                "accuracy_high": high,
                # A class that is never predicted counts as 0.
                "precision": np.mean(hits[present] / np.maximum(claimed[present], 1)),
                "recall": np.mean(hits[present] / images[present]),
            }
        )
    return _labelled(pd.DataFrame(rows), answers)


def class_table(answers: Answers, class_names: Sequence[str]) -> pd.DataFrame:
    """One row a class, over all scales. A rate that has no images to rest on is empty."""
    images, claimed, hits = map(pd.Series, _counts(*answers.pairs(ALL), len(class_names)))
    table = {
        "class": list(class_names),
        "images": images,
        "sensitivity": hits / images,
        "specificity": 1 - (claimed - hits) / (images.sum() - images),
    }
    return _labelled(pd.DataFrame(table), answers)


def prediction_table(
    answers: Answers, sources: np.ndarray, class_names: Sequence[str]
) -> pd.DataFrame:
    """One row an image and scale."""
    names = np.array(class_names, object)
    labels, predicted = answers.pairs(ALL)
    table = {
        "scale": np.repeat(answers.scales, len(sources)),
        "source": np.tile(sources, len(answers.scales)),
        "true_class": names[labels],
        "predicted_class": names[predicted],
        "probability": answers.probability.ravel(),
    }
    return _labelled(pd.DataFrame(table), answers)


def is_uneven(labels: np.ndarray) -> bool:
    """Whether class sizes differ enough for plain accuracy to flatter the large ones."""
    _, counts = np.unique(labels, return_counts=True)
    return bool(counts.max() > max(1.25 * counts.min(), counts.min() + 1))


def is_guesswork(answers: Answers) -> bool:
    """Whether always naming the largest class would do as well on the unscaled images."""
    return bool(answers.correct[answers.rows(UNSCALED)].sum() <= np.bincount(answers.labels).max())


@dataclass(frozen=True)
class SteadyRange:
    """The unbroken run of tested scales, around the best, that is within two points of it."""

    low: int
    high: int
    best_scale: int
    best_accuracy: float

    def __str__(self) -> str:
        steady = f"Accuracy stays within {STEADY_MARGIN * 100:.0f} points of its best"
        best = f"{self.best_accuracy:.1%}"
        if self.low == self.high:
            return f"{steady} ({best}) only at {self.best_scale}% scale."
        return f"{steady} ({best} at {self.best_scale}%) from {self.low}% to {self.high}% scale."


def steady_range(answers: Answers) -> SteadyRange:
    order = np.argsort(answers.scales)
    scales, accuracy = np.array(answers.scales)[order], answers.correct.mean(axis=1)[order]
    best = np.lexsort((_distance(scales), -accuracy))[0]
    outside = np.flatnonzero((accuracy[best] - accuracy).round(9) > STEADY_MARGIN)
    low = outside[outside < best].max(initial=-1) + 1
    high = outside[outside > best].min(initial=len(scales)) - 1
    return SteadyRange(int(scales[low]), int(scales[high]), int(scales[best]), accuracy[best])


def soonest_flips(answers: Answers, count: int) -> list[int]:
    """Images that are right unscaled and wrong after the least change of scale.

    Among those that flip equally soon the classes take turns, each with its most confident first.
    """
    (unscaled,) = answers.rows(UNSCALED)
    change = np.where(answers.correct, np.inf, _distance(np.array(answers.scales))[:, None])
    images = pd.DataFrame({"change": change.min(axis=0), "label": answers.labels})
    images["doubt"] = 1 - answers.probability[unscaled]
    flipped = images[answers.correct[unscaled] & np.isfinite(images["change"])]
    turn = flipped.groupby(["change", "label"])["doubt"].rank(method="first")
    return flipped.assign(turn=turn).sort_values(["change", "turn", "doubt"]).index[:count].tolist()


def _distance(scales: np.ndarray) -> np.ndarray:
    return np.abs(scales - UNSCALED)


def _counts(labels: np.ndarray, predicted: np.ndarray, classes: int = 0) -> list[np.ndarray]:
    """For each class: its images, the predictions of it, and the right ones among those."""
    classes = max(classes, labels.max() + 1, predicted.max() + 1)
    groups = (labels, predicted, labels[labels == predicted])
    return [np.bincount(group, minlength=classes) for group in groups]


def _labelled(table: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    table.insert(0, "protocol", answers.protocol)
    table.insert(0, "model", answers.model)
    return table
