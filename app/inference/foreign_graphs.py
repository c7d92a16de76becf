"""A `.keras` file or a SavedModel as a function of one tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from app.models.loading import load_keras, scales_pixels
from pipelines.errors import UserError
from pipelines.wording import first_line

_AS_SAVED_MODEL = 'In the program that defines it, call model.export("folder") and score that.'


@dataclass(frozen=True)
class Graph:
    call: Callable[[tf.Tensor], Any]
    input: tf.TensorSpec
    parameters: int | None = None
    rescales: bool | None = None
    """Whether it has a layer that brings pixels into range, if that can be seen."""


def keras_graph(path: Path) -> Graph:
    model = load_keras(path, _AS_SAVED_MODEL)
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) != 1:
        raise UserError(f"{path} has {len(inputs)} inputs. It needs one, for a batch of images.")

    def call(images: tf.Tensor) -> Any:
        as_declared = getattr(model, "input", inputs[0])  # perhaps in a list or a dictionary
        return model(keras.tree.map_structure(lambda _: images, as_declared), training=False)

    spec = tf.TensorSpec(inputs[0].shape, inputs[0].dtype)
    return Graph(call, spec, model.count_params(), scales_pixels(model))


def saved_model_graph(folder: Path) -> Graph:
    try:
        loaded = tf.saved_model.load(str(folder.absolute()))
    except Exception as error:  # the protobuf, graph and checkpoint readers each have their own
        raise UserError(f"Cannot load {folder}: {first_line(error)} Export it again.") from error
    names = list(loaded.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise UserError(f"{folder} has no `serving_default` signature. {_AS_SAVED_MODEL}")
    name = "serving_default" if "serving_default" in names else names[0]
    inputs = loaded.signatures[name].structured_input_signature[1]
    if len(inputs) != 1:
        raise UserError(f"{folder} has {len(inputs)} inputs. It needs one, for a batch of images.")
    ((key, spec),) = inputs.items()
    # Reached through `loaded`, which owns the weights and so must stay alive.
    return Graph(lambda images: loaded.signatures[name](**{key: images}), spec)
