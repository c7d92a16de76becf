"""Scoring the windows around labelled boxes, with a model that finds objects or does not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from app.inference.trained import from_run
from app.models import ImageClassifier
from scaleproof.inference.classifier import Classifier, Outputs
from scaleproof.inference.objects import WITHOUT_FLAGS

_OF_OBJECTS = ("candidate_", "object_")


def close_up_cautions(names: Sequence[str], *, on_photos: bool) -> tuple[str, ...]:
    """What to say first of these models, which are scored on boxes but do not find objects."""
    if not names:
        return ()
    does, its = ("does", "Its") if len(names) == 1 else ("do", "Their")
    advice = "" if on_photos else " `evaluate --protocol photos` scores the label of whole photos."
    return (
        f"{' and '.join(names)} {does} not look for objects in whole photos. {its} accuracy is for "
        f"windows cut around the labelled boxes, and does not hold for whole photos.{advice} To "
        f"find objects, train anew {WITHOUT_FLAGS}.",
    )


def on_windows(model: Classifier, keras_model: ImageClassifier | None = None) -> Classifier:
    """For `scenes` and `unscaled`: it gets windows in batches, and reads each as a close-up.

    A run's own model is traced without its search. Any other model stays as it is.
    """
    if not (detection := model.detection):
        return model
    if model.run and (keras_model or model.run.model_path.is_file()):
        model = replace(from_run(model.run, keras_model, _looked), name=model.name)

    def forward(windows: np.ndarray) -> Outputs:
        outputs = model.forward(np.stack([model.close_up(window) for window in windows]))
        return {name: outputs[name] for name in outputs if not name.startswith(_OF_OBJECTS)}

    facts = (model.class_names, model.input_shape, model.fit, model.parameters, model.run)
    return Classifier(model.name, forward, *facts, reads_originals=True, detection=detection)


def _looked(model: ImageClassifier, images: Any) -> dict[str, Any]:
    return {name: values for name, values in model.look(images).items() if name != "logits"}
