"""A scout finds the object, and the same network looks closer, at the original pixels."""

from typing import Any

import keras

from app.layers import Scout, ZoomColumns
from app.layers.looks.feature_scouts import BoxScout
from app.layers.looks.first_look import FirstLook
from app.layers.looks.second_look import SecondLook
from app.models import architectures, pretrained
from app.models.task import Task
from app.recipes.networks import Pretrained, Robust


def features(pixels: keras.KerasTensor, network: Robust, task: Task) -> architectures.Features:
    """The looks' mean features. The later layers are linear, so that averages their logits."""
    looks, frames = FirstLook(task.input_shape[:2], task.fit, name="first_look")(pixels)
    view, zooms = keras.Input(task.input_shape), network.column_zooms
    if network.scout == "thumbnail":
        trunk = keras.Model(view, architectures.features(view, network.trunk, task), name="trunk")
        columns = ZoomColumns(trunk, zooms, flip=task.mirror, shift=task.shift, name="columns")
        placements = Scout(network.scout_widths, name="scout")(looks)
        return columns(looks, placements, originals=pixels, frames=frames)

    assert isinstance(network.trunk, Pretrained)
    tokens, grid = pretrained.tokens(view, network.trunk, task)
    second_look = SecondLook(
        keras.Model(view, tokens, name="trunk"),
        pretrained.attention_pooling(grid, network.trunk, task),
        BoxScout(grid, network.scout_widths, name="scout") if task.has_boxes else None,
        zooms,
        task.mirror,
        # A class map aims wrong more often than a scout that has learned from boxes.
        share=1 / 3 if network.trunk.has_class_map and not task.has_boxes else 1 / 2,
        name="second_look",
    )
    return pretrained.classifier_inputs(second_look(looks, frames, pixels)[0], network.trunk, task)


def classifier_options(network: Robust) -> dict[str, Any]:
    return architectures.classifier_options(network.trunk)
