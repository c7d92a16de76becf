"""Doubtful labels: those that a classifier contradicts, although it never saw the image.

The classifier is a ridge regression, which is solved in one step however many images there are,
and which wrong labels disturb less than they do a logistic regression.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from app.training.calibration import temperature
from app.training.ridge import balanced_weights
from pipelines.splits.folds import folds_of

_PENALTY = 10.0
"""In units of the features' total variance."""
_MOST_LOGITS = 2**22
_FEW_DOUBTS = 0.05
"""A backbone that contradicts more than this share of the labels may not suit the images."""


def label_issues(
    rows: pd.DataFrame,
    vectors: np.ndarray,
    class_names: Sequence[str],
    of_pixels: Callable[[], np.ndarray] | None = None,
) -> pd.DataFrame:
    """`source`, `split`, `label`, `suggested` and `score`, the most doubtful first.

    The score is the classifier's probability for the classes other than the label. The table has
    the examples for which another class is likeliest, under their own index.

    A backbone confuses small symbols, so features `of_pixels` join its `vectors` if that leaves
    fewer doubts.
    """
    table = _contradicted(rows, vectors, class_names)
    if not (of_pixels and len(table) > _FEW_DOUBTS * len(rows)):
        return table
    both = np.hstack([x / np.sqrt(x.var(0).sum() + 1e-9) for x in (vectors, of_pixels())])
    return min(table, _contradicted(rows, both, class_names), key=len)


def _contradicted(
    rows: pd.DataFrame, vectors: np.ndarray, class_names: Sequence[str]
) -> pd.DataFrame:
    labels, folds = rows["label"].to_numpy(), folds_of(rows)
    classes, names = len(class_names), np.array(class_names, object)
    batch = max(_MOST_LOGITS // classes, 1)
    suggested, scores = labels.copy(), np.zeros(len(rows))
    parts = []
    for fold in np.unique(folds):
        learned = folds != fold
        # A class's only family cannot be judged.
        if len(judged := np.flatnonzero(~learned & np.isin(labels, labels[learned]))):
            parts.append((judged, _ridge(vectors[learned], labels[learned], classes)))
    if parts:
        stride = math.ceil(len(rows) / batch)
        sample = np.concatenate([predict(vectors[at[::stride]]) for at, predict in parts])
        unit = sample.std() + 1e-9
        sampled = np.concatenate([at[::stride] for at, _ in parts])
        unit *= temperature(sample / unit, labels[sampled])
    for judged, predict in parts:
        for at in np.array_split(judged, math.ceil(len(judged) / batch)):
            probabilities = softmax(predict(vectors[at]) / unit, axis=1)
            suggested[at] = probabilities.argmax(1)
            scores[at] = 1 - probabilities[np.arange(len(at)), labels[at]]
    table = rows[["source", "split"]].assign(
        label=names[labels], suggested=names[suggested], score=scores
    )
    return table[suggested != labels].sort_values("score", ascending=False, kind="stable")


def _ridge(
    vectors: np.ndarray, labels: np.ndarray, classes: int
) -> Callable[[np.ndarray], np.ndarray]:
    """From vectors to a score for each class. Classes weigh equally, or a rare one would lose."""
    weights = balanced_weights(np.bincount(labels))[labels].astype(np.float32)
    mean = weights @ vectors / len(labels)
    centred = vectors - mean
    weighted = centred * weights[:, None]
    gram = (weighted.T @ centred).astype(float)
    gram += (_PENALTY * np.trace(gram) / len(labels) + 1e-9) * np.eye(len(gram))
    sums = pd.DataFrame(weighted).groupby(labels).sum().reindex(range(classes), fill_value=0)
    kernel = np.linalg.solve(gram, sums.to_numpy(float).T)
    return lambda others: (others - mean) @ kernel
