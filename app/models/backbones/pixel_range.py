"""Finding the pixels that a user's `.keras` backbone expects, where the file does not say."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import keras
import numpy as np
from scipy.stats import binomtest, wilcoxon

from app.models.backbones import Backbone
from app.recipes.networks import Pretrained
from app.recipes.pixels import CAFFE, PixelScaling, usual_scalings
from scaleproof.errors import UserError

_FOLDS, _LUCK = 5, 0.02
_SAME_ANSWERS = 0.95
"""Two scalings that agree on this share of the images need not be told apart."""

_Result = tuple[np.ndarray, np.ndarray]
"""Each image's log loss and predicted label."""

_log = logging.getLogger(__name__)


def with_measured_range(
    network: Pretrained, backbone: Backbone, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Pretrained:
    """With the usual scaling under which a linear classifier on its features does best.

    Args:
        batches: uint8 training images with the backbone's channels, and their labels.
    """
    scalings = usual_scalings(backbone.model.input_shape[-1])
    parts = [(_features(backbone, scalings, images), labels) for images, labels in batches]
    results = {}
    flags = ["--pixel-range 0 1", "--pixel-range -1 1", "--pixel-range 0 255"]
    if parts:
        features = np.concatenate([each for each, _ in parts], axis=1)
        labels = np.concatenate([each for _, each in parts])
        results = {
            scaling: _cross_validated(own, labels)
            for scaling, own in zip(scalings, features, strict=True)
            if np.isfinite(own).all() and len(set(labels)) > 1
        }
    if results:
        hits = {scaling: (answers == labels).sum() for scaling, (_, answers) in results.items()}
        if CAFFE in results and sum(own >= hits[CAFFE] for own in hits.values()) > 1:
            del results[CAFFE]  # a rare scaling must also be the most accurate
        best = min(results, key=lambda scaling: results[scaling][0].mean())
        chance = np.bincount(labels).max() / len(labels)
        is_useful = binomtest(hits[best], len(labels), chance, "greater").pvalue < _LUCK
        rivals = [each for each in results if not _rules_out(results[best], results[each])]
        if is_useful and rivals:
            flags = [each.as_flags() for each in scalings if each in (best, *rivals)]
        elif is_useful:
            _log.info(
                "The backbone does not say which pixels it takes. Using %s: of %d usual scalings "
                "it suits %d training images best, and a linear classifier gets %d right.",
                *(best.as_flags(), len(scalings), len(labels), hits[best]),
            )
            return replace(network, **vars(best))
    raise UserError(
        f"The backbone {network.backbone} does not say which pixels it takes, and the training "
        "images do not show it. Give the values that it was trained on, such as "
        f"{' or '.join(f'`{each}`' for each in flags)}."
    )


def _rules_out(best: _Result, rival: _Result) -> bool:
    """Whether the rival is clearly worse, or so alike that the choice does not matter."""
    if np.mean(best[1] == rival[1]) >= _SAME_ANSWERS:
        return True
    return wilcoxon(rival[0] - best[0], alternative="greater").pvalue < _LUCK


def _features(backbone: Backbone, scalings: list[PixelScaling], images: np.ndarray) -> np.ndarray:
    """(scalings, images, features): each channel's mean and maximum over the places."""
    _, height, width, _ = backbone.model.input_shape
    size = (height or images.shape[1], width or images.shape[2])
    resized = keras.ops.image.resize(images.astype(np.float32), size, antialias=True)
    pixels, pooled = keras.ops.convert_to_numpy(resized), []
    for scaling in scalings:
        maps = keras.ops.convert_to_numpy(backbone.model(scaling.pixels(pixels), training=False))
        places = maps.reshape(len(images), -1, maps.shape[-1]).astype(float)
        pooled.append(np.hstack([places.mean(axis=1), places.max(axis=1)]))
    return np.stack(pooled)


def _cross_validated(features: np.ndarray, labels: np.ndarray) -> _Result:
    """Of a logistic regression."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.preprocessing import scale

    classes, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    folds = StratifiedKFold(min(_FOLDS, counts.min()))
    # Rows of unit length on average, so that one penalty suits backbones of any width.
    rows = scale(features) / np.sqrt(features.shape[1])
    # The same distances in no more columns than rows, which is far less to fit.
    rows = np.transpose(np.linalg.qr(rows.T, mode="r"))
    classifier = LogisticRegression(C=30, max_iter=1000)
    guesses = cross_val_predict(classifier, rows, labels, cv=folds, method="predict_proba")
    right = guesses[np.arange(len(labels)), places]
    return -np.log(right.clip(min=1e-15)), classes[guesses.argmax(axis=1)]
