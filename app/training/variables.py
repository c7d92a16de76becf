"""The values of variables, taken out and put back."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from app.models import ImageClassifier
from scaleproof.errors import UserError

Variables = Sequence[keras.Variable | tf.Variable]


def checkpointed(model: ImageClassifier, on_features: bool) -> list[keras.Variable]:
    """The variables that training changes, in the order of every release's checkpoints."""
    locator = model.locator.variables if model.locator else []
    if on_features:
        return [*model.head.variables, *locator]
    if not model.looks_twice:
        return model.variables
    pooled = len(model.head.pooling.variables) if model.head.pooling else 0
    head = model.head.variables
    return [*model.reader.variables, *head[:pooled], *locator, *head[pooled:]]


def values_of(variables: Variables) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def copy_values(source: Variables, target: Variables) -> None:
    for variable, value in zip(target, values_of(source), strict=True):
        variable.assign(value)


def restore(variables: Variables, state: Sequence[np.ndarray]) -> None:
    """Assign a checkpoint's values."""
    if [value.shape for value in state] != [tuple(each.shape) for each in variables]:
        raise UserError(
            "The checkpoint does not fit this network, optimizer and precision. Resume with "
            "the settings and the version of scaleproof that began the run, or start anew."
        )
    for variable, value in zip(variables, state, strict=True):
        variable.assign(value)
