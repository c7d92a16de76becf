"""Classifying images with an export. It needs the SavedModel, and none of the model's code."""

from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from app.serving.catalog import find_version, read_card
from app.serving.session import ModelSession
from pipelines.geometry import fit_images
from pipelines.images import decode
from pipelines.settings import Fit, Shape

_PIXELS_PER_BATCH = 2**20  # Larger batches take more memory and run no faster.


class Predictor:
    """One version of an export.

    Example:
        predictor = Predictor.open("saved_models/flowers")
        probabilities = predictor.probabilities(predictor.read(Path("rose.jpg"))[None])
    """

    def __init__(self, version: Path) -> None:
        self.folder = version
        self.card = read_card(version)
        self.class_names = self.card.class_names
        self.input_shape = self.card.input_shape
        self.fit = self.card.fit
        self.session = ModelSession(version)
        height, width, _ = self.input_shape
        self.batch_size = min(max(_PIXELS_PER_BATCH // (height * width), 1), 128)

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Load an export's latest version, one version, or a run's export."""
        return cls(find_version(Path(path)))

    @property
    def name(self) -> str:
        """The model's name and version, as in `flowers/3`."""
        return "/".join(self.folder.absolute().parts[-2:])

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """(n, classes) for uint8 images (n, height, width, channels) of any height and width."""
        return self.session.run(images)["probabilities"]

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        """One image at the input size, so that it can share a batch with any other.

        This is the function in the graph, which then leaves the result untouched.
        """
        if pixels.shape == self.input_shape:
            return pixels
        return _fitter(self.input_shape, self.fit)(pixels[None]).numpy()[0]

    def read(self, file: bytes | Path) -> np.ndarray:
        """An image file, decoded and fitted."""
        return self.fitted(decode(file, channels=self.input_shape[-1]))


@cache
def _fitter(shape: Shape, fit: Fit) -> Any:
    """One graph for every size of image, so that new sizes cost neither time nor memory."""
    height, width, channels = shape
    function = tf.function(lambda images: fit_images(images, (height, width), fit), autograph=False)
    return function.get_concrete_function(tf.TensorSpec((1, None, None, channels), tf.uint8))
