"""A global look first: a small network that says how large the object is, and where."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor
from app.layers.looks.locator import Locator, Look, one_box
from app.layers.looks.windows import as_boxes

_THUMBNAIL = 32
_DENSE_UNITS = 128
# Scales down the outputs, so that the classifier's learning rate also suits the placements.
_OUTPUT_GAIN = 0.25


@keras.saving.register_keras_serializable(package="scaleproof")
class Scout(Locator):
    """Estimates each image's placement, float32 (batch, 3), for `ZoomColumns`.

    A placement is the object's scale, then how far it lies below and to the right of the centre,
    as shares of the height and width. An untrained scout leaves every image as it is:

    >>> keras.ops.convert_to_numpy(Scout()(keras.ops.ones((1, 32, 32, 3)))).tolist()
    [[1.0, 0.0, 0.0]]

    It learns only when it is also given the true placements, as `RandomPlacement` returns them.
    It then adds its `error` to the model's losses, in training. Pixels may have any range.

    Args:
        widths: Filters in each of its convolutions, which halve the image.
        data_format: Only "channels_last".
    """

    target = "placement"

    def __init__(
        self, widths: Sequence[int] = (16, 32, 64), data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.widths = arguments.positives("widths", widths)
        self.data_format = arguments.data_format(data_format)

    def build(self, images_shape: Sequence[Any]) -> None:
        shape = arguments.image_shape(images_shape)
        own: dict[str, Any] = {"dtype": self.dtype_policy}
        of_maps = own | {"data_format": self.data_format}

        def normalised(**options: bool) -> keras.Layer:
            return keras.layers.BatchNormalization(momentum=0.9, scale=False, **own, **options)

        stages = []
        if (block := _block(shape)) != (1, 1):
            stages.append(keras.layers.AveragePooling2D(block, padding="same", **of_maps))
        stages.append(normalised(center=False))
        for number, width in enumerate(self.widths):
            size = 3 if number else 4
            convolution = keras.layers.Conv2D(width, size, 2, "same", use_bias=False, **of_maps)
            stages += [convolution, normalised(), keras.layers.ReLU(**own)]
        self.stages = [
            *stages,
            keras.layers.Flatten(**of_maps),
            keras.layers.Dense(_DENSE_UNITS, use_bias=False, **own),
            normalised(),
            keras.layers.ReLU(**own),
            keras.layers.Dense(3, kernel_initializer="zeros", dtype="float32"),
        ]
        current = (None, *shape)
        for stage in self.stages:
            stage.trainable = self.trainable
            stage.build(current)
            current = stage.compute_output_shape(current)

    def call(self, images: Tensor, truth: Tensor | None = None, training: bool = False) -> Tensor:
        x = ops.cast(images, "float32")
        for stage in self.stages:
            x = stage(x, training=training)
        log_scale, centre = ops.split(x * _OUTPUT_GAIN, [1], axis=1)
        placements = ops.concatenate([ops.exp(log_scale), centre], axis=1)
        if training and truth is not None:
            self.add_loss(ops.mean(self.error(placements, truth)))
        return placements

    @staticmethod
    def error(placements: Tensor, truth: Tensor) -> Tensor:
        """For each image, how far off the scale and the centre are, in sizes of the object.

        An L1 loss picks one answer for an ambiguous image, where L2 would average two.
        """
        of_scale = ops.abs(ops.log(placements[:, 0] / truth[:, 0]))
        return of_scale + ops.sum(ops.abs(placements[:, 1:] - truth[:, 1:]), axis=1) / truth[:, 0]

    def locate(self, look: Look, training: bool = False) -> dict[str, Tensor]:
        placements = self(look.pixels, training=training)
        return one_box(as_boxes(placements)) | {"estimates": placements}

    def compute_output_shape(self, images_shape: Sequence[Any]) -> tuple[Any, ...]:
        return images_shape[0], 3

    def compute_output_spec(self, images: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(images.shape), "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"widths": self.widths, "data_format": self.data_format}


def thumbnail_size(shape: Sequence[int]) -> tuple[int, int]:
    """The height and width to which a scout averages an image of this shape."""
    down, across = _block(shape)
    return -(-shape[0] // down), -(-shape[1] // across)


def _block(shape: Sequence[int]) -> tuple[int, int]:
    return max(shape[0] // _THUMBNAIL, 1), max(shape[1] // _THUMBNAIL, 1)
