"""Fitting images to a network's input inside the model, which so keeps their original pixels."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor
from app.layers.looks.windows import around, read_windows, size_of, whole_frame


@keras.saving.register_keras_serializable(package="scaleproof")
class FirstLook(keras.layers.Layer):
    """From images of any size to those images at `size`, and their frames. Both are float32.

    A frame (batch, 4) is the part of its image that the look shows: left, top, right and bottom,
    as shares of the image.

    >>> looks, frames = FirstLook((8, 8), fit="crop")(keras.ops.ones((1, 20, 40, 3)))
    >>> tuple(looks.shape), keras.ops.convert_to_numpy(frames).tolist()
    ((1, 8, 8, 3), [[0.25, 0.0, 0.75, 1.0]])

    Args:
        size: Height and width.
        fit: "stretch" all of the image, "crop" its centre, or "pad" it with zeros.
    """

    def __init__(self, size: Sequence[int], fit: str = "stretch", **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.size = arguments.pair("size", size)
        self.fit = arguments.one_of("fit", fit, ("stretch", "crop", "pad"))

    def call(self, images: Tensor) -> tuple[Tensor, Tensor]:
        sides = ops.array([self.size[::-1]], "float32") / size_of(images)
        usual = {"stretch": ops.copy, "crop": ops.max, "pad": ops.min}[self.fit]
        frames = around(ops.zeros((ops.shape(images)[0], 1), "float32") + 0.5, sides / usual(sides))
        if tuple(images.shape[1:3]) == self.size:
            return ops.cast(images, "float32"), frames

        def resampled() -> Tensor:
            return read_windows(images, frames[:1], whole_frame(), self.size)

        if None not in images.shape[1:3]:
            return resampled(), frames

        def as_they_are() -> Tensor:
            return ops.cast(ops.reshape(images, (-1, *self.size, images.shape[-1])), "float32")

        return ops.cond(ops.all(ops.equal(sides, 1)), as_they_are, resampled), frames

    def compute_output_shape(self, images_shape: Sequence[Any]) -> tuple[tuple[Any, ...], ...]:
        return (images_shape[0], *self.size, images_shape[3]), (images_shape[0], 4)

    def compute_output_spec(self, images: Tensor) -> tuple[keras.KerasTensor, ...]:
        shapes = self.compute_output_shape(images.shape)
        return tuple(keras.KerasTensor(shape, "float32") for shape in shapes)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size, "fit": self.fit}
