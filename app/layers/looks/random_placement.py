"""Scale jitter that says what it did, so that a `Scout` can learn under Keras's `fit`."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor
from app.layers.looks.windows import whole_images
from pipelines.augment.jitter import Draws, jitter

FILLS = ("black", "mirror", "colour", "clutter")


@keras.saving.register_keras_serializable(package="scaleproof")
class RandomPlacement(keras.layers.Layer):
    """In training, rescales and moves each image. Returns the images and their placements.

    It is the jitter that `train` applies. Outside training the images pass unchanged. Both
    outputs are float32.

    >>> halve = RandomPlacement(zoom=(0.5, 0.5), off_centre=0, unzoomed=0)
    >>> images, placements = halve(keras.ops.ones((1, 8, 8, 3)), training=True)
    >>> keras.ops.convert_to_numpy(placements).tolist()
    [[0.5, 0.0, 0.0]]

    Args:
        zoom: The smallest and largest factor. Draws are even in the logarithm.
        fills: What surrounds a shrunk image, drawn for each one: "black" is zero, "mirror" its
            reflection, "colour" one pixel of another image, and "clutter" another image.
        off_centre: Share of the images that lie anywhere in the frame, not at its centre.
        unzoomed: Share of the images that keep their size.
        seed: For the draws.
        data_format: Only "channels_last".
    """

    def __init__(
        self,
        zoom: tuple[float, float] = (0.5, 1.5),
        fills: Sequence[str] = FILLS,
        off_centre: float = 0.5,
        unzoomed: float = 0.4,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.zoom = arguments.factors("zoom", zoom)
        if len(self.zoom) != 2 or self.zoom[0] > self.zoom[1]:
            raise ValueError(f"`zoom` takes (smallest, largest). Received: {zoom!r}")
        if isinstance(fills, str) or not fills:
            raise ValueError(f"`fills` takes a list of at least one name. Received: {fills!r}")
        self.fills = tuple(arguments.one_of("fills", fill, FILLS) for fill in fills)
        self.off_centre = arguments.share("off_centre", off_centre)
        self.unzoomed = arguments.share("unzoomed", unzoomed)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.data_format = arguments.data_format(data_format)

    def build(self, images_shape: Sequence[Any]) -> None:
        arguments.image_shape(images_shape)

    def call(self, images: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        images = ops.cast(images, "float32")
        if not training:
            return images, whole_images(images)
        shape = (len(Draws._fields), ops.shape(images)[0])
        draws = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        # Pixels may have any range here, so a colour is taken from another image.
        colours = ops.roll(images[:, images.shape[1] // 2, images.shape[2] // 2], 1, axis=0)
        return jitter(
            images,
            (images.shape[1], images.shape[2]),
            Draws(*ops.unstack(draws, len(Draws._fields))),
            colours,
            keras.random.uniform((2,), 0.25, 0.75, "float32", self.seed_generator),
            zoom=self.zoom,
            fills=self.fills,
            off_centre=self.off_centre,
            unzoomed=self.unzoomed,
        )

    def compute_output_shape(self, images_shape: Sequence[Any]) -> tuple[tuple[Any, ...], ...]:
        return tuple(images_shape), (images_shape[0], 3)

    def compute_output_spec(self, images: Tensor, **kwargs: Any) -> tuple[keras.KerasTensor, ...]:
        shapes = self.compute_output_shape(images.shape)
        return tuple(keras.KerasTensor(shape, "float32") for shape in shapes)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "zoom": self.zoom,
            "fills": self.fills,
            "off_centre": self.off_centre,
            "unzoomed": self.unzoomed,
            "seed": self.seed,
            "data_format": self.data_format,
        }
