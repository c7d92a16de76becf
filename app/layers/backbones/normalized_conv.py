"""A convolution, its frozen batch normalisation and its activation, as one layer."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from app.layers.convolution import Tensor

# Spelled as TensorFlow's graph optimizer expects them, so that they join the convolution.
_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": ops.relu,
    "relu6": ops.relu6,
    "sigmoid": ops.sigmoid,
    "silu": lambda x: x * ops.sigmoid(x),
    "hard_sigmoid": lambda x: ops.relu6(x + 3.0) * (1 / 6),
    "hard_silu": lambda x: x * ops.relu6(x + 3.0) * (1 / 6),
}


@keras.saving.register_keras_serializable(package="scaleproof")
class NormalizedConv(keras.layers.Layer):
    """Computes `activation(convolution(x) * gain + bias)`. Only the kernel trains.

    The gain multiplies the kernel, not the maps, which saves two passes over them.

    Args:
        filters: Output channels. None makes the convolution depthwise.
        size: The kernel's side, which is odd.
        stride: The step in both directions.
        activation: A name of Keras's, such as "relu" or "hard_silu", or None.
        centred: Pad all sides equally, as PyTorch does. Otherwise pad as Keras's "same" does.
    """

    def __init__(
        self,
        filters: int | None,
        size: int,
        stride: int = 1,
        activation: str | None = None,
        centred: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.size, self.stride = filters, size, stride
        self.activation, self.centred = activation, centred

    def build(self, shape: Sequence[Any]) -> None:
        kernel = (self.size, self.size, shape[-1], self.filters or 1)
        outputs = (self.filters or shape[-1],)
        self.kernel = self.add_weight(kernel, "zeros", name="kernel")
        self.gain = self.add_weight(outputs, "ones", trainable=False, name="gain")
        self.bias = self.add_weight(outputs, "zeros", trainable=False, name="bias")

    def call(self, x: Tensor) -> Tensor:
        padding = "same"
        if self.centred and self.stride > 1:
            margin = (self.size // 2, self.size // 2)
            x, padding = ops.pad(x, ((0, 0), margin, margin, (0, 0))), "valid"
        settings = (self.stride, padding, "channels_last")
        if self.filters:
            x = ops.conv(x, self.kernel * self.gain, *settings)
        else:
            x = ops.depthwise_conv(x, self.kernel * ops.expand_dims(self.gain, 1), *settings)
        return _ACTIVATIONS[self.activation](ops.add(x, self.bias))

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        sides = (side and -(-side // self.stride) for side in shape[1:3])
        return (shape[0], *sides, self.filters or shape[-1])
