"""The contract of the layers that find objects."""

from typing import NamedTuple

import keras
from keras import ops

from app.layers.convolution import Tensor


class Look(NamedTuple):
    """What a locator may read. Each is None where the model does not compute it."""

    pixels: Tensor | None = None
    """The first look."""
    features: Tensor | None = None
    """The reader's output for the first look."""
    attention: Tensor | None = None
    """Each cell's share (batch, cells) in the pooling of those features."""


class Locator(keras.layers.Layer):
    """Finds the boxes at which a model looks closer."""

    target: str | None = None
    """The field of a training batch that `error` compares with, if the locator learns."""

    def locate(self, look: Look, training: bool = False) -> dict[str, Tensor]:
        """`boxes` (batch, K, 4) in shares of the first look, best first, and `scores` (batch, K).

        A locator that learns also returns the `estimates` that `error` takes or, if it needs no
        `target`, each image's `locator_loss` in training.
        """
        raise NotImplementedError

    def error(self, estimates: Tensor, truth: Tensor) -> Tensor:
        """One loss for each image."""
        raise NotImplementedError


def one_box(boxes: Tensor) -> dict[str, Tensor]:
    """What `locate` returns for a single box (batch, 4) in each image."""
    return {"boxes": boxes[:, None], "scores": ops.ones_like(boxes[:, :1])}
