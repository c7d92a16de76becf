"""Whether a mirror keeps the classes apart, judged from the training images.

A quick classifier, a ridge regression on a small random network's features, is cross-validated
twice: on the images as they are, and unable to tell an image from its reflection, as training with
a mirror leaves a model. Two classes that only the second confuses are each other's reflections.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

_SIDE, _MOST_IMAGES, _FEWEST_A_CLASS, _FOLDS = 32, 3000, 12, 5
_SIDES = re.compile(r"left|right|(?:anti|counter)?.?clockwise|\bc?cw\b|east|west", re.IGNORECASE)


def mirrored_classes(
    examples: pd.DataFrame, batches: Iterator[tf.Tensor], class_names: Sequence[str]
) -> tuple[str, str] | None:
    """Two classes that a mirror would merge, if any. `batches` holds the examples' images."""
    # Where the difference is too subtle for the quick classifier, the names may still give it away.
    by_stem: dict[str, str] = {}
    for name in class_names:
        if (other := by_stem.setdefault(_SIDES.sub("/", name), name)) != name:
            return other, name
    quota = max(_MOST_IMAGES // len(class_names), _FEWEST_A_CLASS)
    chosen = (examples.groupby("label").cumcount() < quota).to_numpy()
    own, mirrored = _features(batches, chosen)
    labels = examples["label"].to_numpy()[chosen]
    folds = pd.factorize(examples["family"][chosen])[0] % _FOLDS
    as_they_are, blind = (_confusions(each, labels, folds) for each in (own, (own + mirrored) / 2))
    sizes = np.bincount(labels)
    for pair, count in (blind - as_they_are).most_common():
        is_clear = count >= 2.5 * np.sqrt(blind[pair] + as_they_are[pair])
        if is_clear and count >= 0.25 * sizes[list(pair)].min():
            return class_names[pair[0]], class_names[pair[1]]
    return None


def _features(batches: Iterator[tf.Tensor], chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the chosen images, and of their reflections."""
    random = np.random.default_rng(0)
    first, second = (
        random.normal(size=shape).astype(np.float32) for shape in ((5, 5, 3, 48), (3, 3, 48, 128))
    )
    first, second = first - first.mean((0, 1)), second - second.mean((0, 1, 2))

    def describe(x: tf.Tensor) -> tf.Tensor:
        x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, first, 1, "VALID")), 2, 2, "VALID")
        y = tf.nn.relu(tf.nn.conv2d(x, second, 1, "VALID"))
        # Pooled over the whole image for objects that move, and in parts for those that do not.
        parts = [tf.reduce_max(y, (1, 2)), tf.nn.avg_pool2d(y, 6, 6, "VALID")]
        parts.append(tf.reduce_max(x, (1, 2)))
        return tf.concat([tf.reshape(part, (len(x), -1)) for part in parts], axis=1) ** 0.5

    found, start, last = [], 0, np.flatnonzero(chosen)[-1]
    while start <= last:
        images = next(batches)
        wanted, start = chosen[start : start + len(images)], start + len(images)
        if wanted.any():
            x = tf.image.resize(images[wanted], (_SIDE, _SIDE), antialias=True)
            x = tf.image.per_image_standardization(tf.tile(x, (1, 1, 1, 3 // x.shape[-1])))
            found.append((describe(x), describe(x[:, :, ::-1])))
    own, mirrored = (np.concatenate(each) for each in zip(*found, strict=True))
    return own, mirrored


def _confusions(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Counter:
    """How often each pair of classes is mistaken, in either direction, on held-out families."""
    x = (features - features.mean(0)) / (features.std(0) + 1e-3) / np.sqrt(features.shape[1])
    x = x.astype(np.float64)
    # Every class weighs the same, so that a rare one is not simply never named.
    weights = (len(labels) / np.bincount(labels)[labels] / (labels.max() + 1))[:, None]
    predicted = labels.copy()
    for fold in np.unique(folds):
        rest = folds != fold
        weighted, sums = x[rest] * weights[rest], np.zeros((labels.max() + 1, x.shape[1]))
        np.add.at(sums, labels[rest], weighted)
        solved = np.linalg.solve(weighted.T @ x[rest] + 0.1 * np.eye(x.shape[1]), sums.T)
        predicted[~rest] = (x[~rest] @ solved).argmax(1)
    pairs = np.sort(np.column_stack([labels, predicted])[labels != predicted], axis=1)
    return Counter(map(tuple, pairs.tolist()))
