"""Cutting the windows that a scan has found, and pooling what is read in them."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers.composite import Composite, Configurable
from app.layers.convolution import Tensor
from app.layers.scan.pyramid import Pyramid
from scaleproof.images.resampling import interpolation_matrix, resample

FLOOR = 0.1
"""Added to each class's evidence, which bounds the logit of a class that no window shows."""
_SCORE_GAIN, _SCORE_GAIN_IN_COUNTS = 0.35, 0.1
"""A count must include the second and third best objects, so their scores matter less there."""
_CENTRE = 0.35
"""The deviation of the Gaussian that weighs a window's pixels, in half sides."""
_NOISE, _LARGEST = 4.0, 3.0


@keras.saving.register_keras_serializable(package="scaleproof")
class ScanWindows(Configurable, keras.layers.Layer):
    """From images and squares (batch, K, 3) to windows (batch * count * spans, size, size, c).

    Each square is first cut as one crop, from which training draws its augmented windows too.

    Args:
        count: How many of the best squares are read.
        context: A crop's side, in its square's sides.
        crop_size: A crop's side in pixels.
        size: A window's side in pixels.
        spans: The share of the crop's side that each of a square's windows shows.
    """

    def __init__(
        self,
        count: int,
        context: float,
        crop_size: int,
        size: int,
        spans: Sequence[float] = (1.0,),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.count, self.context, self.crop_size = count, context, crop_size
        self.size, self.spans = size, tuple(spans)

    def call(self, images: Tensor, squares: Tensor) -> Tensor:
        return self.windows(self.crops(images, squares))

    def crops(self, images: Tensor, squares: Tensor) -> Tensor:
        squares = squares[:, : self.count] * ops.array([1, 1, self.context], "float32")
        return ops.clip(Pyramid(images).crops(squares, self.crop_size), 0, 255)

    def windows(self, crops: Tensor) -> Tensor:
        offsets = (np.arange(self.size) + 0.5) / self.size - 0.5
        positions = ((offsets * span + 0.5) * self.crop_size - 0.5 for span in self.spans)
        weights = [interpolation_matrix(self.crop_size, each, "bilinear") for each in positions]
        weights = ops.array(np.array([weights]), "float32")
        return resample(ops.cast(crops, "float32"), weights, weights, (self.size, self.size), ops)

    def compute_output_spec(self, images: Tensor, squares: Tensor) -> keras.KerasTensor:
        count = images.shape[0] and images.shape[0] * self.count * len(self.spans)
        return keras.KerasTensor((count, self.size, self.size, images.shape[-1]))


@keras.saving.register_keras_serializable(package="scaleproof")
class ContrastNormalization(keras.layers.Layer):
    """Standardises each image, by statistics that weigh its centre most. Pixels are 0 to 255.

    A dark object against a bright sky then keeps its contrast.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})

    def call(self, images: Tensor) -> Tensor:
        y, x, channel = np.meshgrid(
            *(np.linspace(-1, 1, n) for n in images.shape[1:]), indexing="ij"
        )
        weights = np.exp(-(x**2 + y**2) / (2 * _CENTRE**2)).reshape(-1, 1)
        weights = ops.array(weights / weights.sum(), "float32")
        values = ops.reshape(ops.cast(images, "float32"), (-1, channel.size))
        values = values - ops.matmul(values, weights)
        values = values / (ops.sqrt(ops.matmul(ops.square(values), weights) + 1e-6) + _NOISE)
        values = ops.clip(values, -_LARGEST, _LARGEST)
        return ops.cast(ops.reshape(values, (-1, *images.shape[1:])), self.compute_dtype)

    def compute_output_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        return shape


@keras.saving.register_keras_serializable(package="scaleproof")
class WindowPooling(Composite, keras.layers.Layer):
    """From windows' logits (batch, K, 1 + classes), background first, to the photo's `logits`.

    A class's logit is the log of its evidence: its highest probability in a window, or a count.

    Args:
        usual_score: The scan's score for a typical object. Windows below it count for less.
        counts: Sum the probabilities' square roots, so that sure and unsure windows count more
            alike. It is for classes that several objects decide together.
        without_object: The class of the photos that show no other class's object, if there is one.
        threshold: That class's evidence, which another must exceed.
        temperature: Divides the logits.
    """

    def __init__(
        self,
        usual_score: float = 0.0,
        counts: bool = False,
        without_object: int | None = None,
        threshold: float = 0.5,
        temperature: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.usual_score, self.counts, self.without_object = usual_score, counts, without_object
        self.threshold, self.temperature = threshold, temperature

    def call(self, logits: Tensor, scores: Tensor) -> dict[str, Tensor]:
        """Also gives the evidence, and each window's probability of each class."""
        gain = _SCORE_GAIN_IN_COUNTS if self.counts else _SCORE_GAIN
        doubt = gain * ops.minimum(scores - self.usual_score, 0)[..., None]
        logits = ops.concatenate([logits[..., :1], logits[..., 1:] + doubt], axis=-1)
        each = ops.softmax(logits)[..., 1:]
        is_absent = ops.array(np.arange(each.shape[-1]) == self.without_object)
        each = ops.where(is_absent, 0.0, each)
        evidence = ops.sum(ops.sqrt(each + 1e-12), axis=1) if self.counts else ops.max(each, axis=1)
        evidence = ops.where(is_absent, self.threshold, evidence) + FLOOR
        return {
            "logits": ops.log(evidence) / self.temperature,
            "evidence": evidence,
            "window_probabilities": each,
        }
