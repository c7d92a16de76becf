"""The values of variables, taken out and put back."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from pipelines.errors import UserError

Variables = Sequence[keras.Variable | tf.Variable]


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
