"""From K boxes an image to windows of its original pixels."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.looks.windows import around, coverage, read_windows, size_of

_SMALLEST_SQUARE = 1 / 8
"""As a share of the frame's longer side."""


@keras.saving.register_keras_serializable(package="scaleproof")
class CloserLook(Composite, keras.layers.Layer):
    """Cuts a window for each box and zoom: float32 (batch * K * zooms, height, width, channels).

    It takes a `FirstLook`'s two outputs, its input, and boxes (batch, K, 4) in shares of the first
    look. Windows have the first look's size. No gradient reaches the boxes.

    Args:
        zooms: How much each of a box's windows is enlarged.
        mirrored: For each zoom, whether its window is mirrored. By default none is.
        context: If given, a window is a square of so many times the box's longer side, moved to
            lie inside the frame. Otherwise it is the box, and shows the image's mean colour where
            it overhangs.
        shift: If given, training cuts one window a box, at a random zoom and moved by up to this
            share of its size.
        seed: For those draws.
    """

    def __init__(
        self,
        zooms: Sequence[float] = (1.0,),
        mirrored: Sequence[bool] | None = None,
        context: float | None = None,
        shift: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.zooms = arguments.factors("zooms", zooms)
        self.mirrored = tuple(mirrored or [False] * len(self.zooms))
        if len(self.mirrored) != len(self.zooms):
            raise ValueError(f"`mirrored` takes one value for each zoom. Received: {mirrored!r}")
        self.context, self.shift, self.seed = context, shift, seed
        if shift is not None:
            self.seed_generator = keras.random.SeedGenerator(seed)

    def windows_per_box(self, training: bool = False) -> int:
        return 1 if training and self.shift is not None else len(self.zooms)

    def call(
        self,
        looks: Tensor,
        frames: Tensor,
        originals: Tensor,
        boxes: Tensor,
        training: bool = False,
    ) -> Tensor:
        boxes, (_, height, width, _) = ops.stop_gradient(boxes)[:, :, None], looks.shape
        centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
        zooms = ops.array(self.zooms, "float32")[:, None]
        signs = ops.array([[-1.0 if mirrored else 1.0, 1.0] for mirrored in self.mirrored])
        if training and self.shift is not None:
            shape = (ops.shape(boxes)[0], boxes.shape[1], 1, 3)
            draws = keras.random.uniform(shape, seed=self.seed_generator)
            column = ops.cast(draws[..., 0] * len(self.zooms), "int32") % len(self.zooms)
            zooms, signs = ops.take(zooms, column, axis=0), ops.take(signs, column, axis=0)
            centres += (2 * ops.flip(draws[..., 1:], 3) - 1) * self.shift * sides / zooms
        sides = sides / zooms
        if self.context:
            pixels = ((frames[:, 2:] - frames[:, :2]) * size_of(originals))[:, None, None]
            side = self.context * ops.max(sides * pixels, axis=-1, keepdims=True)
            side = ops.maximum(side, _SMALLEST_SQUARE * ops.max(pixels, axis=-1, keepdims=True))
            sides = ops.minimum(side / pixels, 1)
            centres = ops.minimum(ops.maximum(centres, sides / 2), 1 - sides / 2)  # broadcasts
        windows = around(centres, sides * signs)
        windows = ops.reshape(windows, (-1, windows.shape[1] * windows.shape[2], 4))
        if self.context:
            return read_windows(originals, frames, windows, (height, width))
        shown = coverage(windows, (height, width))
        seen = read_windows(originals, frames, windows, (height, width), shown)
        return seen + _mean_colour_outside(looks, *shown)

    def compute_output_spec(
        self,
        looks: Tensor,
        frames: Tensor,
        originals: Tensor,
        boxes: Tensor,
        training: bool = False,
    ) -> keras.KerasTensor:
        batch, count = looks.shape[0], boxes.shape[1] * self.windows_per_box(training)
        return keras.KerasTensor((batch and batch * count, *looks.shape[1:]), "float32")


def columns(
    zooms: Sequence[float], flip: bool, shift: float, seed: int | None = None
) -> CloserLook:
    """SiCNN's columns as windows: the box at each zoom, with every second one mirrored."""
    mirrored = [flip and number % 2 == 1 for number in range(len(zooms))]
    return CloserLook(zooms, mirrored, shift=shift, seed=seed, name="closer_look")


def second_looks(zooms: Sequence[float], flip: bool) -> CloserLook:
    """Windows that follow a first look, of which the first is mirrored and then every second one.

    They span twice the box. Tighter windows lose more context than they gain in detail.
    """
    mirrored = [flip and number % 2 == 0 for number in range(len(zooms))]
    return CloserLook(zooms, mirrored, context=2.0, name="closer_look")


def _mean_colour_outside(looks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """mean * (1 - rows x columns) for each window.

    It is a product of whole rows, since broadcasting along three channels is several times slower.
    """
    _, height, width, channels = looks.shape
    lines = ops.mean(ops.reshape(looks, (-1, height, width * channels)), axis=1)
    mean = ops.mean(ops.reshape(lines, (-1, 1, 1, width, channels)), axis=3, keepdims=True)
    across = ops.stack([ops.ones_like(columns), columns], axis=2)[..., None] * mean
    down = ops.reshape(ops.stack([ops.ones_like(rows), -rows], axis=3), (-1, height, 2))
    fill = ops.matmul(down, ops.reshape(across, (-1, 2, width * channels)))
    return ops.reshape(fill, (-1, height, width, channels))
