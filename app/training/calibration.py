"""Temperature scaling (Guo et al. 2017), so that answers given 80% are right 80% of the time."""

import math

import keras
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from app.inference.classifier import batch_size_for, joined
from app.inference.trained import traced
from app.layers.second_look import second_look_of
from pipelines.batches import ordered_batches
from pipelines.prepared import PreparedData

_MOST_LOGITS, _FEWEST_IMAGES = 2**24, 600
_MOST_WORK = 10**10
"""Images times parameters. One number needs no more images than a large network can spare."""


def calibrated(model: keras.Model, data: PreparedData) -> keras.Model:
    """The same weights, with the temperature that suits the validation images before the softmax.

    Objects with boxes count at every scale of their real scenes too.
    """
    record_sets = [data.validation]
    if data.source.has_boxes and len(data.rows("validation", "scenes")):
        record_sets += data.scaled("validation", "scenes").values()
    size, second_look = batch_size_for(data.shape), second_look_of(model)
    outputs = {"logits": model.get_layer("logits").output}
    outputs |= second_look.named(second_look.output) if second_look else {}
    forward = traced(keras.Model(model.input, outputs))
    most = min(_MOST_LOGITS // len(data.class_names), _MOST_WORK // model.count_params())
    stride = math.ceil(sum(each.count for each in record_sets) / max(most, _FEWEST_IMAGES))
    scored = joined(
        forward(batch["image"]) | {"label": batch["label"]}
        for number, records in enumerate(record_sets)
        for batch in ordered_batches(records, size)
        .unbatch()
        .shard(stride, number % stride)
        .batch(size)
    )
    if second_look and not second_look.scout:  # no box has said what scale 1 is
        second_look.usual_side.assign(second_look.usual_side * np.median(scored["scale"]))
    logits, labels = scored["logits"], scored["label"]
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
