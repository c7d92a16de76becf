"""Ridge regression on the classes, for every fold and penalty at once."""

import numpy as np
from scipy.linalg import solve

PENALTIES = (1.0, 0.2, 0.04, 5.0)
"""For features of total variance 1. The first is used unless another is clearly better."""


def view_weights(views: int) -> np.ndarray:
    """They sum to 1. The unchanged view counts as much as all the augmented ones."""
    return np.r_[1, np.ones(views - 1) / max(views - 1, 1)] / min(views, 2)


def balanced_weights(class_counts: np.ndarray | tuple[int, ...]) -> np.ndarray:
    """Weights under which every class adds equally to the loss. The mean image weighs 1."""
    counts = np.asarray(class_counts)
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))


def scores(features: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """A kernel (..., width + 1, classes) has the bias as its last row."""
    return features @ kernel[..., :-1, :] + kernel[..., -1:, :]


class CrossValidatedRidge:
    """Fitted to features (views, images, width).

    Attributes:
        kernels: (penalties, folds + 1, width + 1, classes). Each was fitted without its fold, and
            the last on every image.
        held_out: (penalties, views, images, classes): each image's scores by its fold's kernel.
    """

    def __init__(
        self, features: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int
    ) -> None:
        parts = [folds != fold for fold in range(folds.max() + 2)]
        self.kernels = np.stack([_kernels(features[:, p], labels[p], classes) for p in parts], 1)
        self.held_out = np.zeros((len(PENALTIES), *features.shape[:2], classes), "float32")
        for fold, part in enumerate(parts[:-1]):
            self.held_out[:, :, ~part] = scores(features[:, ~part], self.kernels[:, fold, None])


def _kernels(features: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """One for each penalty. Every class counts equally, and an image's scores sum to 0."""
    by_image = balanced_weights(np.bincount(labels))[labels]
    weights = np.outer(view_weights(len(features)), by_image).ravel().astype("float32")
    x = features.reshape(len(weights), -1)
    y = np.tile(np.eye(classes, dtype="float32")[labels] - 1 / classes, (len(features), 1))
    x_mean, y_mean = (weights @ each / weights.sum() for each in (x, y))
    x, y = ((each - mean) * np.sqrt(weights)[:, None] for each, mean in ((x, x_mean), (y, y_mean)))
    variance = np.square(x).sum() / weights.sum() + 1e-6
    # The smaller of the two equivalent systems.
    is_dual = len(x) < x.shape[1]
    gram, targets = (x @ x.T, y) if is_dual else (x.T @ x, x.T @ y)
    kernels, identity = [], np.eye(len(gram), dtype="float32")
    for penalty in PENALTIES:
        solution = solve(gram + penalty * variance * identity, targets, assume_a="pos")
        kernel = x.T @ solution if is_dual else solution
        kernels.append(np.vstack([kernel, y_mean - x_mean @ kernel]))
    return np.stack(kernels)
