"""Global contrast normalisation and ZCA whitening, as in Goodfellow et al. 2013."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers import arguments
from app.layers.composite import Configurable
from app.layers.convolution import Tensor

_FLAT = 1e-8
_ENOUGH_IMAGES_PER_VALUE = 4


@keras.saving.register_keras_serializable(package="scaleproof")
class Whitening(Configurable, keras.layers.Layer):
    """Gives every image the same contrast, then decorrelates its pixels.

    Call `adapt` on training images first; until then only the contrast changes. The layer holds a
    square matrix with a row for each of an image's values, so it suits small images.

    >>> layer = Whitening()
    >>> layer.adapt([np.random.default_rng(0).uniform(size=(100, 4, 4, 3))])
    >>> layer(keras.ops.ones((1, 4, 4, 3))).shape[1:] == (4, 4, 3)
    True

    Args:
        scale: Euclidean length of each image, once its own mean is subtracted.
        bias: Added to every variance, so that directions of low variance are not amplified.
    """

    def __init__(self, scale: float = 55.0, bias: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if scale <= 0 or bias <= 0:
            raise ValueError(f"`scale` and `bias` must be above 0. Received: {scale!r}, {bias!r}")
        self.scale, self.bias = scale, bias

    def build(self, input_shape: Sequence[Any]) -> None:
        size = prod(arguments.image_shape(input_shape))
        self.mean = self.add_weight((size,), "zeros", name="mean", trainable=False)
        self.matrix = self.add_weight((size, size), "identity", name="matrix", trainable=False)
        self.input_spec = keras.InputSpec(shape=(None, *input_shape[1:]))

    def adapt(self, batches: Iterable[np.ndarray]) -> None:
        """Learn the mean and the ZCA matrix from batches of (n, height, width, channels)."""
        count, total, products = 0, np.zeros(()), np.zeros(())
        for images in batches:
            if not self.built:
                self.build(images.shape)
            rows = ops.convert_to_numpy(self._normalized(ops.convert_to_tensor(images)))
            count += len(rows)
            total, products = total + rows.sum(0), products + rows.T @ rows
        if not count:
            raise ValueError("`adapt` needs at least one image. Received none.")
        mean = total / count
        variances, directions = np.linalg.eigh(products / count - np.outer(mean, mean))
        # Shrinkage: with few images, most variances are near zero and would amplify new images.
        weight = min(count / (_ENOUGH_IMAGES_PER_VALUE * len(mean)), 1)
        variances = weight * np.maximum(variances, 0) + (1 - weight) * variances.mean()
        gains = (variances + self.bias) ** -0.5
        self.mean.assign(mean.astype("float32"))
        self.matrix.assign(((directions * gains) @ directions.T).astype("float32"))

    def call(self, inputs: Tensor) -> Tensor:
        rows = ops.cast(self._normalized(inputs), self.compute_dtype) - self.mean
        return ops.reshape(ops.matmul(rows, self.matrix), (-1, *inputs.shape[1:]))

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Sequence[Any]:
        return input_shape

    def _normalized(self, images: Tensor) -> Tensor:
        """One row an image, in float32: its sum of squares would overflow float16."""
        rows = ops.reshape(ops.cast(images, "float32"), (-1, prod(images.shape[1:])))
        rows = rows - ops.mean(rows, axis=1, keepdims=True)
        squares = ops.sum(ops.square(rows), axis=1, keepdims=True)
        return rows * (self.scale * ops.rsqrt(ops.maximum(squares, _FLAT)))
