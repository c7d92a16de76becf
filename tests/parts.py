"""Small Keras models as the `ImageClassifier` that a run stores."""

import keras

from app.layers.head import Head
from app.models import ImageClassifier


def as_classifier(model):
    """From a model whose last layer is a dense one with a softmax. The answers are the same."""
    if isinstance(model, ImageClassifier):
        return model
    last = model.layers[-1]
    reader = keras.Model(model.inputs[0], last._inbound_nodes[-1].input_tensors[0])
    logits = keras.layers.Dense(last.units, use_bias=last.use_bias, name="logits")
    classifier = ImageClassifier(reader, Head(logits))
    logits.set_weights(last.get_weights())
    return classifier


def stacked_classifier(shape, *layers):
    """The last of the `layers` gives the logits, and the others are the reader."""
    return ImageClassifier(keras.Sequential([keras.Input(shape), *layers[:-1]]), Head(layers[-1]))
