"""Fitting a `PrototypeBank` to embeddings. Its size depends only on the number of classes."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from app.layers.embedding import PrototypeBank

_SLOTS, _FEWEST_SLOTS_A_CLASS = 512, 4
_USUAL_GROUP, _SMALLEST_GROUP = 5, 3
"""Images in a prototype. Means hide single images, and outvote a stray or mislabelled one."""
_LINEAR_SHARE = 0.3
"""The mean linear score of a training image, beside a cosine of at most 1."""
_TOTAL_WEIGHT = 10_000
"""Of the samples against the logistic regression's penalty, however many there are."""


class Samples(NamedTuple):
    """Unit vectors, each of which is an image or the mean of `counts` images."""

    vectors: np.ndarray
    labels: np.ndarray
    counts: np.ndarray

    @classmethod
    def of_images(cls, vectors: np.ndarray, labels: np.ndarray) -> Self:
        return cls(vectors, labels, np.ones(len(labels), int))

    @classmethod
    def of_bank(cls, bank: PrototypeBank, known: Sequence[str], names: Sequence[str]) -> Self:
        """The prototypes of a bank for the classes `known`, as far as they are among `names`."""
        labels = pd.Index(names).get_indexer(known)[list(bank.labels)]
        own = cls(bank.prototypes.numpy().T, labels, np.array(bank.counts))
        return own.where((own.labels >= 0) & (own.counts > 0))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, chosen: np.ndarray) -> Self:
        return type(self)(*(each[chosen] for each in self))


def bank_rows(rows: pd.DataFrame, classes: int) -> pd.DataFrame:
    """As many of each class's examples as a bank has room for, from as many families as can be."""
    turns = rows.groupby(["label", "family"]).cumcount().sort_values(kind="stable")
    most = _USUAL_GROUP * (_slots(classes) // classes)
    return rows[rows.index.isin(rows.loc[turns.index].groupby("label").head(most).index)]


def fit_bank(samples: Samples, classes: int) -> PrototypeBank:
    """A bank whose threshold is still to be set. A class without samples gets no prototype."""
    slots = _slots(classes)
    by_class = (samples.where(samples.labels == label) for label in np.unique(samples.labels))
    groups = Samples.joined([_grouped(own, slots // classes) for own in by_class])
    padded = np.arange(slots) % len(groups.labels)  # repeats change no maximum
    counts = np.where(padded == np.arange(slots), groups.counts[padded], 0)
    bank = PrototypeBank(groups.labels[padded].tolist(), counts.tolist(), name="bank")
    bank.build(samples.vectors.shape)
    bank.set_weights([groups.vectors[padded].T, *_linear_scores(samples)])
    return bank


def _slots(classes: int) -> int:
    return max(_SLOTS, _FEWEST_SLOTS_A_CLASS * classes)


def _grouped(samples: Samples, most: int) -> Samples:
    """One class's means of Ward's clusters. Samples in too small a cluster join the nearest."""
    vectors, labels, counts = samples
    clusters = np.zeros(len(labels), int)
    if (wanted := min(counts.sum() // _USUAL_GROUP, most, len(labels))) > 1:
        clusters = fcluster(linkage(vectors, "ward"), wanted, "maxclust")
    sizes = np.bincount(clusters, counts)
    kept = np.flatnonzero(sizes >= min(_SMALLEST_GROUP, sizes.max()))

    def members() -> np.ndarray:
        return (clusters == kept[:, None]) * counts

    nearest = kept[(vectors @ normalize(members() @ vectors).T).argmax(1)]
    clusters = np.where(np.isin(clusters, kept), clusters, nearest)
    return Samples(normalize(members() @ vectors), labels[: len(kept)], members().sum(1))


def _linear_scores(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of a logistic regression with balanced classes, in the cosine's units."""
    vectors, labels, counts = samples
    totals, present = np.bincount(labels, counts), np.unique(labels)
    kernel, bias = np.zeros((vectors.shape[1], len(totals))), np.zeros(len(totals))
    if len(present) == 1:
        return kernel, bias
    weights = counts / totals[labels] / len(present)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted = LogisticRegression().fit(vectors, labels, _TOTAL_WEIGHT * weights)
    signs = np.array([-1, 1]) if len(present) == 2 else 1  # two classes get one logit
    kernel[:, present], bias[present] = signs * fitted.coef_.T, signs * fitted.intercept_
    own = np.einsum("nd,dn->n", vectors, kernel[:, labels]) + bias[labels]
    unit = _LINEAR_SHARE / max(weights @ own, 1.0)  # weak logits are noise, so never enlarged
    return unit * kernel, unit * bias
