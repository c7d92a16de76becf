"""Keeping what an earlier run has learned, while its head learns new classes."""

import keras
import numpy as np
from keras import ops

from app.layers.convolution import Tensor
from app.layers.head import Head


class _HeldUnits(keras.constraints.Constraint):
    """Sets the `held` units of a kernel or a bias back to their first values."""

    def __init__(self, first: np.ndarray, held: np.ndarray) -> None:
        self._first, self._held = first, held

    def __call__(self, weight: Tensor) -> Tensor:
        return ops.where(self._held, self._first, weight)


def hold_known_classes(head: Head, is_known: np.ndarray) -> None:
    """Let only the new classes' units train, so that the others' logits stay as they are."""
    for layer in head.hidden:
        layer.trainable = False  # batch normalisation then keeps its statistics too
    for weight in head.weights:
        weight.trainable = False
    for weight in (weight for layer in head.class_layers for weight in layer.weights):
        weight.trainable, weight.constraint = True, _HeldUnits(weight.numpy(), is_known)
