"""How to feed and read models from elsewhere. Importing this does not import TensorFlow."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from tyro.conf import FlagCreatePairsOff, arg

from app.recipes.pixels import PixelScaling
from app.recipes.rules import within
from scaleproof.shapes import Fit


@dataclass(frozen=True)
class ForeignSettings(PixelScaling):
    """How to feed and read models that were not trained here."""

    bgr: FlagCreatePairsOff[bool] = False
    """Give the channels as blue, green, red, and read --pixel-mean and --pixel-std so."""
    class_order: Annotated[tuple[str, ...] | None, arg(metavar="NAME [NAME ...]")] = None
    """The class of each of the model's outputs, or a text file with one a line. The default is
    the file's own names, or else the order that images which are not scored show."""
    outputs: Literal["auto", "probabilities", "logits"] = "auto"
    """What the model returns."""
    image_size: Annotated[int | None, within(1, 4096)] = None
    """Side of the input, for a model that takes any size."""
    fit: Fit | None = None
    """How an image of another shape meets the input: stretch all of it, crop its centre, or pad it
    with black. The default is stretch, and crop for an Ultralytics model."""

    def pixels(self, images: np.ndarray) -> np.ndarray:
        """RGB images from 0 to 255, as the float32 values that the model expects."""
        return super().pixels(images[..., ::-1] if self.bgr else images)

    def flipped(self) -> Self:
        """The same scaling of each colour, with the channels in the other order."""
        mean, std = self.pixel_mean[::-1], self.pixel_std[::-1]
        return replace(self, bgr=not self.bgr, pixel_mean=mean, pixel_std=std)

    def as_flags(self) -> str:
        return super().as_flags() + " --bgr" * self.bgr
