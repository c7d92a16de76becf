"""What a network needs to know about its data."""

from dataclasses import dataclass

import numpy as np

from scaleproof.shapes import Fit


@dataclass(frozen=True)
class Task:
    """The input, the classes and the training images' statistics, in pixels from 0 to 255."""

    input_shape: tuple[int, int, int]
    classes: int
    mean_image: np.ndarray | float = 127.5
    """(height, width, channels)."""
    channel_std: np.ndarray | float = 64.0
    """(channels,)."""
    mirror: bool = False
    """A mirror changes no image's class."""
    shift: float = 0.0
    """The share of its size by which a training image may be moved."""
    fit: Fit = "stretch"
    has_boxes: bool = False
    """Training batches say where the object is."""

    @property
    def pixel_std(self) -> float:
        """One spread for all channels, safe to divide by."""
        return max(float(np.mean(self.channel_std)), 1.0)
