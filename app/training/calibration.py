"""Temperature scaling (Guo et al. 2017), so that answers given 80% are right 80% of the time."""

import keras
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from app.inference.classifier import batch_size_for
from app.inference.trained import traced
from app.models import logits_of
from pipelines.batches import ordered_batches
from pipelines.prepared import PreparedData

_MOST_LOGITS = 2**24


def calibrated(model: keras.Model, data: PreparedData) -> keras.Model:
    """The same weights, with the temperature that suits the validation images before the softmax.

    Objects with boxes count at every scale of their real scenes too.
    """
    record_sets = [data.validation]
    if data.source.has_boxes and len(data.rows("validation", "scenes")):
        record_sets += data.scaled("validation", "scenes").values()
    size, forward = batch_size_for(data.shape), traced(logits_of(model))
    most = max(_MOST_LOGITS // (len(data.class_names) * size * len(record_sets)), 1)
    batches = (batch for each in record_sets for batch in ordered_batches(each, size).take(most))
    scored = [(forward(batch["image"]), batch["label"]) for batch in batches]
    logits, labels = (np.concatenate(parts) for parts in zip(*scored, strict=True))
    sharpen = keras.layers.Rescaling(1 / temperature(logits, labels), name="temperature")
    softmax = keras.layers.Softmax(dtype="float32", name="probabilities")
    return keras.Model(
        model.input, softmax(sharpen(model.get_layer("logits").output)), name=model.name
    )


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The likeliest, given one more label that is unknown: a few right answers prove little."""
    doubt = 1 / (len(labels) + 1)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits.astype(float) / np.exp(log_temperature), axis=1)
        return -(1 - doubt) * logs[np.arange(len(labels)), labels].mean() - doubt * logs.mean()

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))
