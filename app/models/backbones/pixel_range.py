"""Finding the pixels that a user's `.keras` backbone expects, where the file does not say."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import keras
import numpy as np
from scipy.stats import binomtest

from app.models.backbones import Backbone
from app.recipes.networks import Pretrained
from app.recipes.pixels import CAFFE, PixelScaling, usual_scalings
from pipelines.errors import UserError

_FOLDS, _LUCK = 5, 0.02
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
    if parts:
        features = np.concatenate([each for each, _ in parts], axis=1)
        labels = np.concatenate([each for _, each in parts])
        results = {
            scaling: _cross_validated(own, labels)
            for scaling, own in zip(scalings, features, strict=True)
            if np.isfinite(own).all() and len(set(labels)) > 1
        }
    if results:
        if CAFFE in results and sum(own[1] >= results[CAFFE][1] for own in results.values()) > 1:
            del results[CAFFE]  # a rare scaling must also be the most accurate
        best = min(results, key=lambda scaling: results[scaling][0])
        hits, chance = results[best][1], np.bincount(labels).max() / len(labels)
        if binomtest(hits, len(labels), chance, "greater").pvalue < _LUCK:
            _log.info(
                "The backbone does not say which pixels it takes. Using %s: of %d usual scalings "
                "it suits %d training images best, and a linear classifier gets %d right.",
                *(best.as_flags(), len(scalings), len(labels), hits),
            )
            return replace(network, **vars(best))
    raise UserError(
        f"The backbone {network.backbone} does not say which pixels it takes, and the training "
        "images do not show it. Give the values that it was trained on, as in --pixel-range 0 1, "
        "--pixel-range -1 1 or --pixel-range 0 255, with any --pixel-mean and --pixel-std."
    )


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


def _cross_validated(features: np.ndarray, labels: np.ndarray) -> tuple[float, int]:
    """The log loss and the number of right answers of a logistic regression."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.preprocessing import scale

    classes, counts = np.unique(labels, return_counts=True)
    folds = StratifiedKFold(min(_FOLDS, counts.min()))
    # Rows of unit length on average, so that one penalty suits backbones of any width.
    rows = scale(features) / np.sqrt(features.shape[1])
    # The same distances in no more columns than rows, which is far less to fit.
    rows = np.transpose(np.linalg.qr(rows.T, mode="r"))
    classifier = LogisticRegression(C=30, max_iter=1000)
    guesses = cross_val_predict(classifier, rows, labels, cv=folds, method="predict_proba")
    return log_loss(labels, guesses), int((classes[guesses.argmax(axis=1)] == labels).sum())
