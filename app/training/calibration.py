"""Temperature scaling (Guo et al. 2017), so that answers given 80% are right 80% of the time."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from app.inference.trained import from_model
from app.layers.convolution import Tensor
from app.models import ImageClassifier
from pipelines.records.prepared import PreparedData, Selection
from pipelines.views.protocols import PROTOCOLS
from scaleproof.inference.classifier import Classifier, Outputs, joined

_MOST_LOGITS, _FEWEST_IMAGES, _FEWEST_OF_A_SCALE = 2**24, 600, 10
_FOR_SCALE = 50
_MOST_WORK = 10**10
"""Images times parameters: a large network is calibrated on fewer images."""


def calibrate(model: ImageClassifier, data: PreparedData) -> None:
    """Fit the head's temperature, and a second look's `scale`, to the validation images.

    Objects with boxes count at every scale of their real scenes too. Without validation images,
    cross-validation has set the temperature, and the training images set `scale`.
    """

    def outputs(model: ImageClassifier, images: Tensor) -> dict[str, Tensor]:
        seen = model.look(images)
        return {name: seen[name] for name in seen.keys() & {"logits", "scale"}}

    if data.cross_validates and not model.looks_twice:
        return
    scored = validation_outputs(from_model("", model, data.class_names, data.fit, outputs), data)
    if not data.cross_validates:
        model.head.temperature *= temperature(scored["logits"], scored["label"])
    if model.locator and model.looks_twice and model.scale_line:
        unit, power = model.scale_line
        sides = scored["scale"] ** (1 / power)
        if model.locator.target:
            power, usual = scale_line(sides, scored["truth"])
        else:  # without boxes, scale 1 is that of the median validation image
            usual = float(np.median(sides[scored["is_unscaled"]]))
        model.scale_line = (unit * usual, power)


def validation_outputs(model: Classifier, data: PreparedData) -> Outputs:
    """For a sample of the validation images under the real protocols, as `_answers` gives them."""
    split: Selection = "train" if data.cross_validates else "validation"
    rows = {name: data.rows(split, name) for name in data.source.unit.real_protocols}
    images = sum(len(own) * len(PROTOCOLS[name].views) for name, own in rows.items())
    most = min(_MOST_LOGITS // len(data.class_names), _MOST_WORK // (model.parameters or 1))
    stride = math.ceil(
        images / (max(most, _FEWEST_IMAGES) if split == "validation" else _FOR_SCALE)
    )
    answers = (_answers(model, data, split, name, stride) for name in rows if len(rows[name]))
    return joined(itertools.chain(*answers))


def _answers(
    model: Classifier, data: PreparedData, split: Selection, protocol: str, stride: int
) -> Iterator[Outputs]:
    """With their labels and true scales, for one in every `stride` examples."""
    labels = data.rows(split, protocol)["label"].to_numpy()
    chosen, done = np.arange(len(labels)) % stride == 0, 0
    labels = labels[chosen]
    count = model.examples_at_once(data.source.native_size)
    for by_scale in data.shown(
        split, protocol, chosen, count, original=model.reads_originals, scans=model.scans
    ):
        own = labels[done : done + len(by_scale[0])]
        done += len(own)
        for images, scale in zip(by_scale, PROTOCOLS[protocol].scales, strict=True):
            facts = {"label": own, "truth": scale / 100, "is_unscaled": protocol == "unscaled"}
            yield model.outputs(images) | {name: np.full(len(own), x) for name, x in facts.items()}


def scale_line(read: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The power and the unit for which `(read / unit) ** power` has each true scale as its median.

    Above scale 1 the object is cut off, so its box says nothing of its size.
    """
    scales = [
        each
        for each in np.unique(truth)
        if each <= 1 and np.sum(truth == each) >= _FEWEST_OF_A_SCALE
    ]
    if len(scales) < 3:
        return 1.0, 1.0
    medians = np.log([np.median(read[truth == each]) for each in scales])
    # The slope is bounded, since inverting a flat one would magnify a weak scout's noise.
    slope = np.clip(np.polyfit(np.log(scales), medians, 1)[0], 2 / 3, 1)
    return float(1 / slope), float(np.exp(np.mean(medians - slope * np.log(scales))))


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The one that minimises `smoothed_loss`."""

    def loss(log_temperature: float) -> float:
        return smoothed_loss(logits.astype(float) / np.exp(log_temperature), labels)

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))


def smoothed_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """Cross-entropy, with label smoothing of 1 / (n + 1) against overconfidence on few images."""
    logs, doubt = log_softmax(logits, axis=1), 1 / (len(labels) + 1)
    return -(1 - doubt) * logs[np.arange(len(labels)), labels].mean() - doubt * logs.mean()
