"""From a network's settings to an untrained `ImageClassifier`.

A network's `architecture` names the file in this package that builds its reader.
"""

import importlib
from typing import Any

import keras

from app.layers import Scout, for_inference
from app.layers.head import Head
from app.layers.image_classifier import ImageClassifier
from app.layers.looks.attention_pooling import AttentionPooling, BothClassifiers
from app.layers.looks.closer_look import columns, second_looks
from app.layers.looks.feature_scouts import AttentionPeak, BoxScout
from app.layers.looks.first_look import FirstLook
from app.layers.papers.pooled_columns import PooledClassifier
from app.models import pooled, pretrained
from app.models.task import Task
from app.recipes.networks import Convnet, Network, PooledColumns, Pretrained, Robust, trunk_of
from scaleproof.boxes import MARGIN
from scaleproof.errors import UserError

__all__ = ["ImageClassifier", "Task", "build_model", "for_inference"]

_SKIPPING = (0.2, 0.2)
"""On validation images, this changed no answer for flowers, and one in 200 for COCO's objects."""


def build_model(network: Network, task: Task) -> ImageClassifier:
    """Build it under Keras's current dtype policy and seed.

    Layers draw their seeds as they are made, so the order here decides the first weights.
    """
    trunk, pixels = trunk_of(network), keras.Input(task.input_shape, name="images")
    module = importlib.import_module(f"{__name__}.{trunk.architecture}")
    width: int | None
    try:
        if isinstance(trunk, Pretrained):
            reader, pooling, width = pretrained.reader_and_pooling(pixels, trunk, task)
        else:
            features = module.features(pixels, trunk, task)
            reader, pooling = keras.Model(pixels, features, name="reader"), None
            width = features.shape[-1] if isinstance(trunk, Convnet | PooledColumns) else None
        looks = _looks(network, reader, pooling, task) if isinstance(network, Robust) else {}
    except ValueError as error:
        raise UserError(f"Cannot build {network.architecture}: {error}") from error
    hidden = pretrained.hidden_layers(trunk) if isinstance(trunk, Pretrained) else []
    kind = BothClassifiers if pooling and pooling.classes else keras.layers.Dense
    classifier = kind(task.classes, name="logits", **module.classifier_options(trunk))
    head = Head(classifier, pooling, hidden, name="head")
    if isinstance(network, PooledColumns):
        looks = pooled.looks(network, task)
        return PooledClassifier(reader, head, **looks, embedding_width=width, name="pooled")
    return ImageClassifier(reader, head, **looks, embedding_width=width, name=network.architecture)


def _looks(
    network: Robust, reader: keras.Model, pooling: AttentionPooling | None, task: Task
) -> dict[str, Any]:
    """The parts with which `robust` finds the object and reads it from the original pixels."""
    parts = {"first_look": FirstLook(task.input_shape[:2], task.fit, name="first_look")}
    if network.scout == "thumbnail":
        closer_look = columns(network.column_zooms, task.mirror, task.shift)
        (locator := Scout(network.scout_widths, name="scout"))(reader.input)
        return parts | {"locator": locator, "closer_look": closer_look, "closer_share": 1.0}
    assert pooling
    locator = AttentionPeak(pooling.grid, name="peak")
    if task.has_boxes:
        (locator := BoxScout(pooling.grid, network.scout_widths, name="scout"))(reader.output)
    return parts | {
        "locator": locator,
        "closer_look": second_looks(network.column_zooms, task.mirror),
        # A class map aims wrong more often than a scout that has learned from boxes.
        "closer_share": 1 / 3 if pooling.classes and not task.has_boxes else 1 / 2,
        "scale_line": (1 / MARGIN, 1.0),
        "skipping": _SKIPPING if network.skip_second_look else None,
    }
