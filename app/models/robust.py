"""A scout finds the object, and tied zoom columns of any network look at it at its usual size."""

from typing import Any

import keras

from app.layers import Scout, ZoomColumns
from app.models import architectures
from app.models.task import Task
from app.recipes.networks import Robust


def features(pixels: keras.KerasTensor, network: Robust, task: Task) -> keras.KerasTensor:
    """The columns' mean features. The last layer is linear, so that averages their logits."""
    view = keras.Input(task.input_shape)
    trunk = keras.Model(view, architectures.features(view, network.trunk, task), name="trunk")
    columns = ZoomColumns(
        trunk, network.column_zooms, flip=task.mirror, shift=task.shift, name="columns"
    )
    return columns(pixels, Scout(network.scout_widths, name="scout")(pixels))


def classifier_options(network: Robust) -> dict[str, Any]:
    return architectures.classifier_options(network.trunk)
