"""The pixel values that somebody else's model expects."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from tyro.conf import arg

from app.recipes.rules import POSITIVE, Checked
from scaleproof.errors import UserError


@dataclass(frozen=True)
class PixelScaling(Checked):
    """How a model that was not trained here takes its pixels."""

    pixel_range: Annotated[tuple[float, float] | None, arg(metavar="BLACK WHITE")] = None
    """The values that the model expects for black and white, such as 0 1 or -1 1. The default is
    what its file states, or else what does best on images that are not scored."""
    pixel_mean: tuple[float, ...] = (0.0,)
    """Subtracted from the pixels once they are in that range: one value, or one a channel."""
    pixel_std: Annotated[tuple[float, ...], POSITIVE] = (1.0,)
    """Then divides the pixels: one value, or one a channel."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(map(math.isfinite, (*(self.pixel_range or ()), *self.pixel_mean))):
            raise UserError("--pixel-range and --pixel-mean take finite numbers.")
        if self.pixel_range and self.pixel_range[0] == self.pixel_range[1]:
            raise UserError("--pixel-range takes two different values, such as 0 1 or -1 1.")

    @property
    def is_given(self) -> bool:
        return (self.pixel_range, self.pixel_mean, self.pixel_std) != (None, (0,), (1,))

    def scale_and_offset(self, channels: int) -> tuple[list[float], list[float]]:
        """One of each a channel: the model's input is `pixel * scale + offset`."""
        if not {len(self.pixel_mean), len(self.pixel_std)} <= {1, channels}:
            raise UserError(
                "--pixel-mean and --pixel-std take one value, or one for each of the model's "
                f"channels, of which it has {channels}."
            )
        black, white = self.pixel_range or (0, 255)
        means = self.pixel_mean * (channels // len(self.pixel_mean))
        stds = self.pixel_std * (channels // len(self.pixel_std))
        scale = [(white - black) / 255 / std for std in stds]
        return scale, [(black - mean) / std for mean, std in zip(means, stds, strict=True)]

    def pixels(self, images: np.ndarray) -> np.ndarray:
        """Images from 0 to 255, as the float32 values that the model expects."""
        scale, offset = np.array(self.scale_and_offset(images.shape[-1]), np.float32)
        return images * scale + offset

    def as_flags(self) -> str:
        return " ".join(
            f"--{name.replace('_', '-')} {' '.join(f'{value:g}' for value in values)}"
            for name in ("pixel_range", "pixel_mean", "pixel_std")
            if (values := getattr(self, name)) != getattr(PixelScaling, name)
        )


_IMAGENET = PixelScaling((0.0, 1.0), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CAFFE = PixelScaling((0.0, 255.0), (123.68, 116.779, 103.939))
"""Also Keras's VGG and ResNet50. It is rare, and usually goes with BGR."""


def usual_scalings(channels: int) -> list[PixelScaling]:
    """What most published models take."""
    ranges = [PixelScaling(ends) for ends in ((0.0, 255.0), (0.0, 1.0), (-1.0, 1.0))]
    if channels == 1:
        return [*ranges, PixelScaling((0.0, 1.0), (0.1307,), (0.3081,))]  # PyTorch's MNIST example
    return [*ranges, _IMAGENET, CAFFE]
