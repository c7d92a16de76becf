"""Weighing the scan, the windows and the model of close-ups, on validation photos."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from app.inference.trained import from_model
from app.layers.convolution import Tensor
from app.layers.objects.detector import ObjectDetector
from app.layers.objects.finder import clues
from app.training.calibration import validation_outputs
from app.training.objects.tiles import IGNORED
from app.training.scan.pooling import Scored, blend_weights, blended
from pipelines.records.prepared import PreparedData

_USUAL_FUSION = np.array([0.8, 0.8, 0.6, 0.0])
_PRIOR = np.array([2.0, 2.0, 4.0, 0.5])
_LEAST_GAIN = 0.01
"""The share of the loss that reading the windows must save, to pay for its time."""
_CLEAR_GAIN = 0.05
"""In the close-ups' loss."""


def fitted_fusion(
    logits: np.ndarray, read: np.ndarray, labels: np.ndarray
) -> tuple[tuple[float, ...], np.ndarray]:
    """An `ObjectFinder`'s `fusion`, and the probabilities (candidates, classes) that it gives.

    It is a logistic regression over every candidate and class, with a prior for few candidates.
    """
    if not len(labels):
        return tuple(_USUAL_FUSION.tolist()), logits
    inputs = np.stack([*clues(logits, read), np.ones_like(logits)], axis=-1).astype(float)
    counted = inputs[labels != IGNORED].reshape(-1, inputs.shape[-1])
    truth = (labels[labels != IGNORED, None] == np.arange(logits.shape[1])).ravel()

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, pull = counted @ weights, _PRIOR * (weights - _USUAL_FUSION)
        loss = np.logaddexp(0, odds).sum() - odds @ truth + pull @ (weights - _USUAL_FUSION) / 2
        return loss, (expit(odds) - truth) @ counted + pull

    both, alone = (
        minimize(cost, _USUAL_FUSION, jac=True, bounds=[(0.05, 9), (0, 9), (0, most), (-20, 20)])
        for most in (9, 0)
    )
    weights = (both if both.fun < (1 - _LEAST_GAIN) * alone.fun else alone).x
    return tuple(weights.tolist()), expit(inputs @ weights)


def with_blend(model: ObjectDetector, data: PreparedData) -> ObjectDetector:
    """The finder joins in on close-ups if it clearly helps there, as it does with symbols."""

    def both(model: ObjectDetector, images: Tensor) -> dict[str, Tensor]:
        return {"own": model.close_ups().look(images)["logits"], "found": model.evidence(images)}

    classifier = from_model("", model, data.class_names, data.fit, both)
    classifier.scans = False  # close-ups are small, and can share batches
    scored = validation_outputs(classifier, data)
    own, found = (Scored(scored[name], scored["label"]) for name in ("own", "found"))
    pooled = blended(own, found)
    if pooled.loss > own.loss - _CLEAR_GAIN or pooled.accuracy <= own.accuracy:
        return model
    return model.replace(blend=blend_weights(own, found))
