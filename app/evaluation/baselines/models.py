"""Fitting and tuning the baselines. Each ends as one linear map from its inputs to class scores."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.preprocessing import normalize

from app.evaluation.baselines.inputs import Inputs

_STRENGTHS = (0.003, 0.03, 0.3, 3.0)
"""scikit-learn's C, for pixels of variance 1."""
_MOST_FOR_LOGISTIC = 30
"""Classes. With more, ridge regression takes a small part of the time."""
_ABSENT = -1e9

Candidates = Callable[[np.ndarray, np.ndarray, int], Iterator[np.ndarray]]
"""From inputs (images, parts, width), labels and the number of classes to a kernel a setting."""


class Baselines(NamedTuple):
    """Kernels (inputs + 1, classes), whose last row is the bias."""

    largest_class: np.ndarray
    pixels: np.ndarray
    class_means: np.ndarray

    @classmethod
    def tuned(
        cls, inputs: Inputs, labels: np.ndarray, held_out: Sequence[np.ndarray], classes: int
    ) -> Self:
        """With the settings that do best on each mask of `held_out`, refitted on every image."""
        task = labels, [each for each in held_out if each.any() and not each.all()], classes
        counts = np.bincount(labels, minlength=classes)[None]
        pixels = _tuned(_linear_models, inputs.pixels, *task)
        return cls(counts, pixels, _tuned(_class_means, inputs.features, *task))

    def answers(self, inputs: Inputs) -> np.ndarray:
        """(images, baselines). Without features, the class means are left out."""
        used = (inputs.pixels[:, :0], *inputs)[: 3 if inputs.features.size else 2]
        return np.stack([_answers(*each) for each in zip(used, self, strict=False)], axis=1)


def _answers(inputs: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return (inputs.reshape(len(inputs), len(kernel) - 1) @ kernel[:-1] + kernel[-1]).argmax(axis=1)


def _tuned(
    candidates: Candidates,
    inputs: np.ndarray,
    labels: np.ndarray,
    held_out: Sequence[np.ndarray],
    classes: int,
) -> np.ndarray:
    """The kernel of the setting with most right answers. The first wins a tie."""
    hits = [
        [
            np.sum(_answers(inputs[held], kernel) == labels[held])
            for kernel in candidates(inputs[~held], labels[~held], classes)
        ]
        for held in held_out
    ]
    best = int(np.sum(hits, axis=0).argmax()) if hits else 0
    return next(islice(candidates(inputs, labels, classes), best, None))


def _linear_models(pixels: np.ndarray, labels: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """On normalised grey, on grey and on colours, at each strength."""
    present = np.unique(labels)
    for parts in ([1], [0], [2, 3, 4]):
        x = pixels[:, parts].reshape(len(pixels), -1)
        mean, deviation = x.mean(axis=0), np.sqrt(x.var(axis=0).mean() * len(parts)) + 1e-6
        logistic = LogisticRegression(warm_start=True, tol=1e-3)
        for strength in _STRENGTHS:
            model = logistic.set_params(C=strength)
            if classes > _MOST_FOR_LOGISTIC:
                model = RidgeClassifier(alpha=1 / strength)
            weights, bias = np.zeros((x.shape[1], 1)), np.zeros(1)
            if len(present) > 1:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    warnings.filterwarnings("ignore", "The number of unique classes")
                    model.fit((x - mean) / deviation, labels)
                signs = np.array([-1, 1]) if len(present) == 2 else 1  # two classes get one score
                weights = signs * np.atleast_2d(model.coef_).T / deviation
                bias = signs * model.intercept_ - mean @ weights
            yield _kernel(pixels, parts, weights, bias, present, classes)


def _class_means(features: np.ndarray, labels: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """On each pooling and on both: by distance, by centred cosine, and that after standardising."""
    present, count = np.unique(labels), features.shape[1]
    for parts in [[0], [1], [0, 1]][: 2 * count - 1]:
        x = features[:, parts].reshape(len(features), -1)
        means = np.stack([x[labels == label].mean(axis=0) for label in present])
        yield _kernel(features, parts, means.T, -np.square(means).sum(1) / 2, present, classes)
        for deviation in (1.0, x.std(axis=0) + 1e-3 * x.std() + 1e-9):
            weights = (normalize((means - x.mean(axis=0)) / deviation) / deviation).T
            yield _kernel(features, parts, weights, -x.mean(axis=0) @ weights, present, classes)


def _kernel(
    inputs: np.ndarray,
    parts: list[int],
    weights: np.ndarray,
    bias: np.ndarray,
    present: np.ndarray,
    classes: int,
) -> np.ndarray:
    """For all inputs and classes, from a model of some `parts` and of the classes `present`."""
    places = np.arange(inputs[0].size).reshape(inputs.shape[1:])[parts].ravel()
    kernel = np.zeros((inputs[0].size + 1, classes), "float32")
    kernel[-1] = _ABSENT
    kernel[np.ix_(places, present)], kernel[-1, present] = weights, bias
    return kernel
