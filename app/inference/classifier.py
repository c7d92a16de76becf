"""The one interface to a trained model, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from app.inference.settings import ForeignSettings
from app.runs import Run
from pipelines.geometry import fit_images
from pipelines.images import decode
from pipelines.settings import Fit, Shape

Outputs = dict[str, np.ndarray]
Forward = Callable[[np.ndarray], Outputs]
"""From uint8 images (n, height, width, channels) to outputs by name, `probabilities` among them."""

_PIXELS_PER_BATCH = 256 * 32 * 32


@dataclass
class Classifier:
    name: str
    forward: Forward
    class_names: tuple[str, ...]
    input_shape: Shape
    fit: Fit = "crop"
    parameters: int | None = None
    run: Run | None = None
    """The run that trained it, or the copy of that run's records in an export."""
    foreign: ForeignSettings | None = None
    """How it is fed and read, if it was not trained here."""
    knows_classes: bool = True
    """If not, `class_names` are the numbers of its outputs."""

    @cached_property
    def batch_size(self) -> int:
        """For classifying files. Larger batches take more memory and run no faster."""
        return int(np.clip(2**20 // (self.input_shape[0] * self.input_shape[1]), 1, 128))

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        return self.forward(images)["probabilities"]

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        """One image at the input size, so that it can share a batch with any other."""
        if pixels.shape == self.input_shape:
            return pixels
        return _fitter(self.input_shape, self.fit)(pixels[None]).numpy()[0]

    def read(self, file: bytes | Path) -> np.ndarray:
        """An image file, decoded and fitted."""
        return self.fitted(decode(file, channels=self.input_shape[-1]))


def batch_size_for(shape: Shape) -> int:
    """A batch holds about as many pixels, and so needs as much memory, at any input size."""
    return int(np.clip(_PIXELS_PER_BATCH // (shape[0] * shape[1]), 1, 256))


def use_full_precision() -> None:
    """On recent GPUs TensorFlow would otherwise round float32 products to 10 bits."""
    tf.config.experimental.enable_tensor_float_32_execution(False)


@cache
def _fitter(shape: Shape, fit: Fit) -> Any:
    """One graph for every size of image, so that new sizes cost neither time nor memory."""
    height, width, channels = shape
    function = tf.function(lambda images: fit_images(images, (height, width), fit), autograph=False)
    return function.get_concrete_function(tf.TensorSpec((1, None, None, channels), tf.uint8))
