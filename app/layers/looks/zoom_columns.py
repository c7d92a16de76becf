"""Tied columns for any classifier: the image is rescaled, where SiCNN rescales the filters."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.looks.closer_look import columns
from app.layers.looks.windows import as_boxes, whole_frame, whole_images


@keras.saving.register_keras_serializable(package="scaleproof")
class ZoomColumns(Composite, keras.layers.Layer):
    """Shows a classifier each object at its usual size, in columns whose outputs are averaged.

    Each column reads the window that a placement marks, zoomed a little further in or out. In
    training, each image goes through one column, drawn at random, so a step costs what the
    classifier's own does. No gradient reaches the placements. Without them, the window is the
    whole image. Given `originals` and `frames`, as `FirstLook` takes and returns them, it cuts its
    windows from those.

    >>> from app.layers import RandomPlacement, Scout
    >>> classifier = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(10)])
    >>> images = keras.Input((32, 32, 3))
    >>> moved, truth = RandomPlacement()(images)
    >>> logits = ZoomColumns(classifier)(moved, Scout()(moved, truth))
    >>> keras.Model(images, logits).output_shape
    (None, 10)

    Args:
        classifier: A layer or model from images to one tensor: features, logits or probabilities.
            It gets images of the size and pixel range that this layer gets.
        zooms: How much each column enlarges its window.
        flip: Mirror every second column. Only for classes that a mirror does not change.
        shift: In training, move each window by up to this share of its size. Centring the object
            would otherwise undo any shifts in the data's own augmentation.
        seed: For the draws in training.
        data_format: Only "channels_last".
    """

    def __init__(
        self,
        classifier: keras.Layer,
        zooms: Sequence[float] = (0.9, 1.0, 1.1),
        flip: bool = False,
        shift: float = 0.0625,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not isinstance(classifier, keras.Layer):
            raise ValueError(f"`classifier` takes a Keras layer or model. Received: {classifier!r}")
        self.classifier = classifier
        if not self.trainable:
            classifier.trainable = False
        self.zooms = arguments.factors("zooms", zooms)
        self.flip, self.shift, self.seed = flip, arguments.share("shift", shift), seed
        self.closer_look = columns(self.zooms, flip, self.shift, seed)
        self.data_format = arguments.data_format(data_format)

    def build(self, images_shape: Sequence[Any]) -> None:
        shape = arguments.image_shape(images_shape)
        if not self.classifier.built:
            self.classifier(keras.KerasTensor((None, *shape)))

    def call(
        self,
        images: Tensor,
        placements: Tensor | None = None,
        training: bool = False,
        originals: Tensor | None = None,
        frames: Tensor | None = None,
    ) -> Tensor:
        images = ops.cast(images, "float32")
        if placements is None:
            placements = whole_images(images)
        boxes = as_boxes(ops.cast(placements, "float32"))[:, None]
        if originals is None:
            originals, frames = images, whole_frame()
        windows = self.closer_look(images, frames, originals, boxes, training=training)
        outputs = self.classifier(windows, training=training)
        if training:
            return outputs
        return ops.mean(ops.reshape(outputs, (-1, len(self.zooms), *outputs.shape[1:])), axis=1)

    def compute_output_spec(self, images: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return self.classifier.compute_output_spec(keras.KerasTensor(images.shape))

    def compute_output_shape(self, images_shape: Sequence[Any]) -> tuple[Any, ...]:
        return self.compute_output_spec(keras.KerasTensor(images_shape)).shape
