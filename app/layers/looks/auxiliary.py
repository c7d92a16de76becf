"""How a model declares outputs and losses beside its classes."""

import keras

from app.layers.convolution import Tensor
from app.layers.looks.first_look import first_look_of
from app.layers.looks.windows import within


class Auxiliary(keras.layers.Layer):
    """A layer that learns from a field of the batch, and whose outputs an export also gives."""

    target: str | None
    """The field that holds the truth, if there is any."""

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """One loss for each image."""
        raise NotImplementedError

    def named(self, outputs: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError


def auxiliaries(model: keras.Model) -> list[Auxiliary]:
    """The model's own. One inside a backbone speaks of other images."""
    return [layer for layer in model.layers if isinstance(layer, Auxiliary)]


def named_outputs(model: keras.Model) -> keras.Model:
    """The model with its outputs by name: `probabilities`, and any that its layers declare."""
    outputs = {"probabilities": model.outputs[0]}
    for layer in auxiliaries(model):
        outputs |= layer.named(layer.output)
    # Only a model that fits the images itself can say where a box lies in those that were sent.
    if (box := outputs.pop("box", None)) is not None and (look := first_look_of(model)):
        outputs["box"] = keras.ops.clip(within(look.output[1], box), 0.0, 1.0)
    return keras.Model(model.inputs[0], outputs)
