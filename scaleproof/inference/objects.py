"""From a model's candidates to objects. Every export and command applies the threshold here."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from scaleproof.errors import UserError
from scaleproof.inference import labels
from scaleproof.inference.classifier import Classifier, Outputs

CANDIDATES = ("candidate_boxes", "candidate_classes", "candidate_probabilities")
OBJECTS = ("object_boxes", "object_labels", "object_probabilities")
WITHOUT_FLAGS = "without --recipe, --backbone none, --no-scan or --close-ups"
"""Each of them gives a model that finds no objects."""
_ABOVE_PADDING = 1e-30
_FIX = f"Train on boxes with `scaleproof train --data DATA`, {WITHOUT_FLAGS}"


def thresholded(
    outputs: Mapping[str, Any], names: Any, threshold: float, ops: Any = np
) -> dict[str, Any]:
    """The `OBJECTS`, each (batch, K, ...), with zeros and empty labels for the other candidates.

    `names` is an array of the classes and then "". `ops` is `numpy`, or `tensorflow` while an
    export is traced.
    """
    boxes, classes, probabilities = (outputs[name] for name in CANDIDATES)
    kept = probabilities >= max(threshold, _ABOVE_PADDING)
    indices = ops.where(kept, classes, names.shape[0] - 1)
    return {
        "object_boxes": ops.where(ops.expand_dims(kept, -1), boxes, 0.0),
        "object_labels": names[indices] if ops is np else ops.gather(names, indices),
        "object_probabilities": ops.where(kept, probabilities, 0.0),
    }


def with_objects(
    model: Classifier,
    outputs: Outputs,
    shapes: Sequence[tuple[int, ...]],
    min_probability: float | None = None,
) -> Outputs:
    """The outputs for images of these `shapes`, with objects in place of any candidates.

    A whole photo is `unknown` if it has no object, so `min_probability` moves its label too.
    """
    if not model.detection:
        return outputs
    threshold = model.detection.threshold if min_probability is None else min_probability
    found = thresholded(outputs, np.array([*model.class_names, ""], object), threshold)
    if min_probability is not None:
        is_close_up = [model.detection.is_close_up(max(s[:2]), min(s[:2])) for s in shapes]
        has_object = found["object_probabilities"][:, 0] > 0
        found["is_known"] = np.where(is_close_up, outputs["is_known"], has_object)
        names, chosen = labels.choose(outputs | found, model.class_names)
        found["label"] = np.array(names, object)[chosen]
    return {name: values for name, values in outputs.items() if name not in CANDIDATES} | found


def require_detection(model: Classifier, wanted_by: str) -> None:
    """Refuse `wanted_by`, a flag or a method, for a model that gives one answer an image."""
    if not model.detection:
        cause = "reads only close-ups" if _has_boxes(model) else "gives one label an image"
        raise UserError(
            f"{wanted_by} needs a model that finds objects, and {model.name} {cause}. {_FIX}. "
            "To classify boxes that you have already, use `predict --boxes`."
        )


def close_up_warning(model: Classifier) -> str | None:
    """For a model that was trained on boxes, but never on a whole photo."""
    if model.detection or not _has_boxes(model):
        return None
    return (
        f"{model.name} was trained on close-ups of boxes and does not search whole photos. Its "
        "label holds only for an image that shows one object close up. For whole photos, give "
        f"their boxes with `predict --boxes`, or train anew {WITHOUT_FLAGS}."
    )


def _has_boxes(model: Classifier) -> bool:
    if model.run_copy:
        return model.run_copy.has_boxes()
    with suppress(UserError, OSError):
        return bool(model.run and model.run.manifest().has_boxes)
    return False
