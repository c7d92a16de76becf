"""A model on a frozen backbone in two parts, so that the first can be computed once."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from app.layers.looks.attention_pooling import BothClassifiers
from app.layers.looks.second_look import SecondLook, second_look_of


@dataclass(frozen=True)
class Head:
    """A copy of all that learns, as a model of the backbone's features."""

    model: keras.Model
    originals: list[keras.Variable]
    """The whole model's variables, in the order of this one's."""


def frozen_part(model: keras.Model) -> keras.Model:
    """From images at the input size to what the head reads, with the model's own weights."""
    if second_look := second_look_of(model):
        return second_look.trunk
    return keras.Model(model.input, _head_layers(model)[0].input)


def head_of(model: keras.Model, policy: str) -> Head:
    """Its first output is the logits. A scout that learns gives a second."""
    pairs = {}

    def copied(layer: keras.Layer, *inputs: keras.KerasTensor) -> keras.KerasTensor:
        copy = type(layer).from_config(layer.get_config() | {"dtype": policy})
        pairs[copy.name] = layer
        return keras.tree.flatten(copy(*inputs))[0]

    features = keras.Input(frozen_part(model).output_shape[1:], dtype="bfloat16")
    logits = through(_head_layers(model), features, copied)
    second_look = second_look_of(model)
    votes = [copied(second_look.scout, features)] if second_look and second_look.scout else []
    head = keras.Model(features, [logits, *votes])
    originals = {
        id(own): original
        for layer in head.layers[1:]
        for own, original in zip(layer.variables, pairs[layer.name].variables, strict=True)
    }
    return Head(head, [originals[id(variable)] for variable in head.variables])


def through(
    layers: Sequence[keras.Layer], x: keras.KerasTensor, call: Callable[..., Any] = operator.call
) -> keras.KerasTensor:
    """`x` after a head's layers, in turn. A class map's logits go straight to the classifier."""
    both = next((layer for layer in layers if isinstance(layer, BothClassifiers)), None)
    for layer in layers:
        if both and layer.name == "standardize":
            x, mapped = keras.ops.split(x, [x.shape[1] - both.units], axis=1)
        x = call(layer, x, mapped) if layer is both else call(layer, x)
    return x


def _head_layers(model: keras.Model) -> list[keras.Layer]:
    """From the pooling, if that learns, to the logits."""
    layers = [layer.pooling if isinstance(layer, SecondLook) else layer for layer in model.layers]
    names = [layer.name for layer in layers]
    first = names.index("pooling" if "pooling" in names else "standardize")
    return layers[first : names.index("logits") + 1]
