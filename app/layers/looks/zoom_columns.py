"""Tied columns for any classifier: the image is rescaled, where SiCNN rescales the filters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import keras
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor
from app.layers.looks.windows import around, coverage, read_windows, whole_frame, whole_images


@keras.saving.register_keras_serializable(package="scaleproof")
class ZoomColumns(keras.layers.Layer):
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
        self.flip = flip
        self.shift = arguments.share("shift", shift)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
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
        placements = ops.stop_gradient(ops.cast(placements, "float32"))
        seen = partial(view, images, originals=originals, frames=frames)
        if training:
            return self.classifier(self._drawn_views(seen, placements), training=True)
        views = seen(placements, zooms=self.zooms, flip=self.flip)
        outputs = self.classifier(views, training=False)
        return ops.mean(ops.reshape(outputs, (-1, len(self.zooms), *outputs.shape[1:])), axis=1)

    def _drawn_views(self, seen: Callable[[Tensor], Tensor], placements: Tensor) -> Tensor:
        draws = keras.random.uniform((ops.shape(placements)[0], 3), seed=self.seed_generator)
        column = ops.cast(draws[:, :1] * len(self.zooms), "int32") % len(self.zooms)
        scale = placements[:, :1] / ops.take(ops.array(self.zooms, "float32"), column)
        centre = placements[:, 1:] + (2 * draws[:, 1:] - 1) * self.shift * scale
        views = seen(ops.concatenate([scale, centre], axis=1))
        if not self.flip:
            return views
        return ops.where(column[:, :, None, None] % 2 > 0, ops.flip(views, axis=2), views)

    def compute_output_spec(self, images: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return self.classifier.compute_output_spec(keras.KerasTensor(images.shape))

    def compute_output_shape(self, images_shape: Sequence[Any]) -> tuple[Any, ...]:
        return self.compute_output_spec(keras.KerasTensor(images_shape)).shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "classifier": keras.saving.serialize_keras_object(self.classifier),
            "zooms": self.zooms,
            "flip": self.flip,
            "shift": self.shift,
            "seed": self.seed,
            "data_format": self.data_format,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        classifier = keras.saving.deserialize_keras_object(config["classifier"])
        return cls(**config | {"classifier": classifier})


def view(
    images: Tensor,
    placements: Tensor,
    originals: Tensor | None = None,
    frames: Tensor | None = None,
    zooms: Sequence[float] = (1.0,),
    flip: bool = False,
) -> Tensor:
    """Each image's window at each zoom, image by image. `flip` mirrors every second zoom.

    Where a window overhangs, it shows the image's mean colour, which suits any pixel range.
    """
    _, height, width, channels = images.shape
    sides = [[(-1 if flip and at % 2 else 1) / zoom, 1 / zoom] for at, zoom in enumerate(zooms)]
    centres = ops.flip(placements[:, None, 1:], 2) + 0.5
    windows = around(centres, placements[:, None, :1] * ops.array(sides, "float32"))
    size = (height, width)
    rows, columns = shown = coverage(windows, size)
    if originals is None:
        originals, frames = images, whole_frame()
    seen = read_windows(originals, frames, windows, size, shown)
    # As products of whole rows: broadcasting along three channels is several times slower.
    lines = ops.mean(ops.reshape(images, (-1, height, width * channels)), axis=1)
    mean = ops.mean(ops.reshape(lines, (-1, 1, 1, width, channels)), axis=3, keepdims=True)
    across = ops.stack([ops.ones_like(columns), columns], axis=2)[..., None] * mean
    down = ops.reshape(ops.stack([ops.ones_like(rows), -rows], axis=3), (-1, height, 2))
    fill = ops.matmul(down, ops.reshape(across, (-1, 2, width * channels)))
    return seen + ops.reshape(fill, (-1, *size, channels))
