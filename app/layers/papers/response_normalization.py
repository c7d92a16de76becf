"""Local response normalisation across channels (Hinton et al. 2012)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers import arguments
from app.layers.composite import Configurable
from app.layers.convolution import Tensor


@keras.saving.register_keras_serializable(package="scaleproof")
class ResponseNormalization(Configurable, keras.layers.Layer):
    """Computes a / (1 + alpha * sum(a ** 2)) ** beta, summing over neighbouring channels.

    >>> ResponseNormalization()(keras.ops.ones((1, 4, 4, 64))).shape[1:] == (4, 4, 64)
    True

    Args:
        size: Channels in each sum, an odd number centred on the one being normalised.
        alpha: Weight of the sum. Unlike PyTorch's, it is not divided by `size`.
        beta: The exponent.
        data_format: Only "channels_last".
    """

    def __init__(
        self,
        size: int = 9,
        alpha: float = 0.001,
        beta: float = 0.75,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if arguments.positive("size", size) % 2 == 0:
            raise ValueError(f"`size` must be odd. Received: {size!r}")
        if alpha < 0:
            raise ValueError(f"`alpha` must be 0 or more. Received: {alpha!r}")
        self.size, self.alpha, self.beta = size, alpha, beta
        self.data_format = arguments.data_format(data_format)

    def call(self, inputs: Tensor) -> Tensor:
        channels = np.arange(inputs.shape[-1])
        # A product with this band is several times faster than the stock operation.
        band = self.alpha * (np.abs(channels[:, None] - channels) <= self.size // 2)
        # Squares of responses above 255 overflow float16.
        dtype = "float32" if self.compute_dtype == "float16" else self.compute_dtype
        responses = ops.cast(ops.reshape(inputs, (-1, len(channels))), dtype)
        energy = ops.matmul(ops.square(responses), ops.cast(band.astype("float32"), dtype)) + 1
        if self.beta == 0.75:
            inverse_root = ops.rsqrt(energy)
            gain = inverse_root * ops.sqrt(inverse_root)
        else:
            gain = ops.power(energy, -self.beta)
        return ops.reshape(ops.cast(responses * gain, self.compute_dtype), ops.shape(inputs))

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Sequence[Any]:
        return input_shape
