"""Functions from settings to a functional `keras.Model`.

Every model takes pixels from 0 to 255, has a layer named `logits`, and returns float32
probabilities.
"""

import keras

from app.layers import for_inference
from app.layers.looks.attention_pooling import BothClassifiers
from app.models import architectures
from app.models.task import Task
from app.recipes.networks import Network, Robust
from pipelines.errors import UserError

__all__ = ["Task", "build_model", "features_of", "for_inference", "logits_of"]


def build_model(network: Network, task: Task) -> keras.Model:
    """Build the network under Keras's current dtype policy and seed."""
    size = (None, None) if isinstance(network, Robust) else task.input_shape[:2]
    pixels = keras.Input((*size, task.input_shape[2]), name="images")
    try:
        features = architectures.features(pixels, network, task)
    except ValueError as error:
        raise UserError(f"Cannot build {network.architecture}: {error}") from error
    options = architectures.classifier_options(network)
    kind = BothClassifiers if isinstance(features, tuple) else keras.layers.Dense
    logits = kind(task.classes, name="logits", **options)(*keras.tree.flatten(features))
    probabilities = keras.layers.Softmax(dtype="float32", name="probabilities")(logits)
    return keras.Model(pixels, probabilities, name=network.architecture)


def features_of(model: keras.Model) -> keras.Model:
    """The model up to what its `logits` layer reads, with the same weights."""
    return keras.Model(model.input, keras.tree.flatten(model.get_layer("logits").input)[0])


def logits_of(model: keras.Model) -> keras.Model:
    """The model up to its `logits` layer, with the same weights."""
    return keras.Model(model.input, model.get_layer("logits").output)
