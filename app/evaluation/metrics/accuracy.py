"""`scales.csv` and `classes.csv`, and what the report draws out of one model's predictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from app.evaluation.metrics.intervals import accuracy_row, effective_size
from app.evaluation.predictions import (
    by_model,
    by_model_and_scale,
    class_names_of,
    is_correct,
    labels_of,
    least_scaled,
)
from scaleproof.wording import counted

STEADY_MARGIN = 0.02


def scale_table(predictions: pd.DataFrame) -> pd.DataFrame:
    """One row a scale, then `all`. Precision and recall average the classes that have images."""
    return pd.DataFrame(keys | _scores(rows) for keys, rows in by_model_and_scale(predictions))


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    images, predicted, hits = _counts(rows)
    present = images > 0
    return accuracy_row(rows) | {
        # A class that is never predicted counts as 0.
        "precision": np.mean(hits[present] / np.maximum(predicted[present], 1)),
        "recall": np.mean(hits[present] / images[present]),
    }


def class_table(predictions: pd.DataFrame) -> pd.DataFrame:
    """One row a class, over all scales. A rate that has no images to rest on is empty."""
    tables = []
    for keys, rows in by_model(predictions):
        images, predicted, hits = map(pd.Series, _counts(rows))
        rates = {
            "class": class_names_of(rows),
            "images": images,
            "sensitivity": hits / images,
            "specificity": 1 - (predicted - hits) / (images.sum() - images),
        }
        tables.append(pd.DataFrame(keys | rates))
    return pd.concat(tables, ignore_index=True)


def is_uneven(labels: np.ndarray) -> bool:
    """Whether class sizes differ enough for plain accuracy to flatter the large ones."""
    _, counts = np.unique(labels, return_counts=True)
    return bool(counts.max() > max(1.25 * counts.min(), counts.min() + 1))


def guesswork(predictions: pd.DataFrame) -> str:
    """A sentence if the model has learned nothing that shows on the unscaled images, or else ""."""
    rows = least_scaled(predictions)
    images, predicted, hits = (each / len(rows) for each in _counts(rows))
    accuracy, largest = hits.sum(), int(images.argmax())
    said = f"{rows['model'].iloc[0]} is no better than guessing: it is right on {accuracy:.1%} of"
    if is_correct(rows).all() or np.count_nonzero(images) < 2:
        return ""
    # The accuracy of the same answers in random order, as in Cohen's kappa.
    chance = images @ predicted
    variance = chance + chance**2 - (images * predicted) @ (images + predicted)
    is_luck = accuracy - chance <= 1.645 * np.sqrt(max(variance, 0) / effective_size(rows)) + 1e-9
    # One class may fill the images. Any guess has recalls that sum to 1.
    recalls = hits[images > 0] / images[images > 0]
    if accuracy <= images[largest] + 1e-9 and (is_luck or recalls.sum() <= 1):
        name = class_names_of(rows)[largest]
        return (
            f"{said} the unscaled images, and always answering {name!r} gets {images[largest]:.1%}."
        )
    if is_luck:
        return f"{said} {counted(len(rows), 'unscaled image')}, which luck alone could give."
    return ""


@dataclass(frozen=True)
class SteadyRange:
    """The unbroken run of tested scales, around the best, that is within two points of it."""

    low: int
    high: int
    best_scale: int
    best_accuracy: float
    noun: str = "scale"

    def __str__(self) -> str:
        steady = f"Accuracy stays within {STEADY_MARGIN * 100:.0f} points of its best"
        best = f"{self.best_accuracy:.1%}"
        if self.low == self.high:
            return f"{steady} ({best}) only at {self.best_scale}% {self.noun}."
        return (
            f"{steady} ({best} at {self.best_scale}%) from {self.low}% to {self.high}% {self.noun}."
        )


def steady_range(predictions: pd.DataFrame, noun: str = "scale") -> SteadyRange:
    curve = is_correct(predictions).groupby(predictions["scale"]).mean()
    scales, accuracy = curve.index.to_numpy(), curve.to_numpy()
    best = np.lexsort((np.abs(scales - 100), -accuracy))[0]
    outside = np.flatnonzero((accuracy[best] - accuracy).round(9) > STEADY_MARGIN)
    low = outside[outside < best].max(initial=-1) + 1
    high = outside[outside > best].min(initial=len(scales)) - 1
    return SteadyRange(int(scales[low]), int(scales[high]), int(scales[best]), accuracy[best], noun)


def soonest_flips(predictions: pd.DataFrame, count: int) -> list[str]:
    """The sources that are right unscaled and wrong after the least change of scale.

    Among those that flip equally soon the classes take turns, each with its most confident first.
    """
    unscaled, wrong = least_scaled(predictions), predictions[~is_correct(predictions)]
    change = (wrong["scale"] - unscaled["scale"].iloc[0]).abs().groupby(wrong["source"]).min()
    right = unscaled[is_correct(unscaled)].drop_duplicates("source")
    flipped = right.assign(change=change.reindex(right["source"]).to_numpy())
    flipped = flipped.assign(doubt=1 - flipped["probability"]).dropna(subset="change")
    turn = flipped.groupby(["change", "true_class"], observed=True)["doubt"].rank(method="first")
    ranked = flipped.assign(turn=turn).sort_values(["change", "turn", "doubt"])
    return ranked["source"].head(count).tolist()


def _counts(rows: pd.DataFrame) -> list[np.ndarray]:
    """For each class: its images, the predictions of it, and the right ones among those."""
    labels, predicted = labels_of(rows)
    groups = (labels, predicted, labels[labels == predicted])
    return [np.bincount(group, minlength=len(class_names_of(rows))) for group in groups]
