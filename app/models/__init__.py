"""Functions from settings to a functional `keras.Model`.

Every model takes pixels from 0 to 255, has a layer named `logits`, and returns float32
probabilities.
"""

import importlib
from typing import Any

import keras

from app.layers import for_inference
from app.models.task import Task
from app.recipes.networks import Network
from pipelines.errors import UserError

__all__ = ["Task", "build_model", "for_inference"]


def build_model(network: Network, task: Task) -> keras.Model:
    """Build the network under Keras's current dtype policy and seed."""
    architecture = importlib.import_module(f"app.models.{network.architecture}")
    pixels = keras.Input(task.input_shape, name="images")
    try:
        features = architecture.features(pixels, network, task)
    except ValueError as error:
        raise UserError(f"Cannot build {network.architecture}: {error}") from error
    options: dict[str, Any] = getattr(architecture, "classifier_options", lambda _: {})(network)
    logits = keras.layers.Dense(task.classes, name="logits", **options)(features)
    probabilities = keras.layers.Softmax(dtype="float32", name="probabilities")(logits)
    return keras.Model(pixels, probabilities, name=network.architecture)
