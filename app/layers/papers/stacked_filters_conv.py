"""The SFC layer of Kumar and Sharma 2021."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.base_conv import BaseConv, Filters
from app.layers.convolution import Geometry, Tensor
from app.layers.papers.pyramid import stack_axis
from app.layers.papers.upscaling import GRADIENTS, enlarge, upscale
from scaleproof.images.resampling import METHODS


@keras.saving.register_keras_serializable(package="scaleproof")
class StackedFiltersConv(BaseConv):
    """A pyramid of filter stacks whose maps are upscaled to the input's size and concatenated.

    The stack with factor f convolves the input down to 1/f of its height and width. Takes
    (batch, height, width, channels) to (batch, height, width, len(factors) * filters).

    >>> layer = StackedFiltersConv(filters=6, factors=(4, 2, 1))
    >>> layer(keras.ops.ones((1, 32, 32, 3))).shape[1:] == (32, 32, 18)
    True
    >>> [kernel.shape[0] for kernel in layer.kernels]
    [25, 17, 3]

    Args:
        filters: Filters in each stack.
        factors: The upscaling factor of each stack, in the order of the output's channels.
        kernel_sizes: For each stack a number, (height, width) or None; the padding follows from
            it. The default needs no padding, except that a stack with factor 1 is 3x3.
        strides: One stride for all stacks, or one for each.
        gradient: What each factor x factor window of the gradient passes back: "signed_max",
            its value of largest magnitude; "max", its largest value, as published; or "exact",
            the true gradient of the upscaling.
        interpolation: "bilinear", "nearest" or "bicubic".
        activation: Applied to the concatenated maps.
        **kwargs: `Conv2D`'s `use_bias`, initializers, regularizers and constraints.
    """

    def __init__(
        self,
        filters: int = 6,
        factors: Sequence[int] = (4, 2, 1),
        kernel_sizes: Sequence[Any] | None = None,
        strides: int | Sequence[Any] = 1,
        gradient: str = "signed_max",
        interpolation: str = "bilinear",
        activation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, activation, **kwargs)
        self.factors = arguments.positives("factors", factors)
        self.kernel_sizes = tuple(
            None if size is None else arguments.pair("kernel_sizes", size)
            for size in self._for_each_stack("kernel_sizes", kernel_sizes)
        )
        self.strides = tuple(
            arguments.pair("strides", stride) for stride in self._for_each_stack("strides", strides)
        )
        self.gradient = arguments.one_of("gradient", gradient, GRADIENTS)
        self.interpolation = arguments.one_of("interpolation", interpolation, METHODS)

    def build(self, input_shape: Sequence[Any]) -> None:
        height, width, channels = arguments.image_shape(input_shape)
        self.geometries = tuple(
            Geometry(
                stack_axis(height, factor, kernel[0] if kernel else None, stride[0]),
                stack_axis(width, factor, kernel[1] if kernel else None, stride[1]),
                channels,
                self.filters,
            )
            for factor, kernel, stride in zip(
                self.factors, self.kernel_sizes, self.strides, strict=True
            )
        )
        stacks = [
            self._add_filters(geometry.kernel_shape, suffix=f"_{index}")
            for index, geometry in enumerate(self.geometries)
        ]
        self.kernels = [kernel for kernel, _ in stacks]
        self.biases = [bias for _, bias in stacks]
        self.input_spec = keras.InputSpec(shape=(None, height, width, channels))

    def kernels_and_biases(self) -> list[Filters]:
        return list(zip(self.kernels, self.biases, strict=True))

    def stack_maps(self, inputs: Tensor) -> list[Tensor]:
        """Each stack's maps before upscaling."""
        return self._convolve([inputs] * len(self.factors), self.geometries)

    def call(self, inputs: Tensor) -> Tensor:
        size = (inputs.shape[1], inputs.shape[2])
        upscaled = [
            enlarge(maps, factor, size, self.interpolation, for_one_image=self._folded_for == 1)
            if self._folded_for
            else upscale(maps, factor, size, self.interpolation, self.gradient)
            for maps, factor in zip(self.stack_maps(inputs), self.factors, strict=True)
        ]
        return self.activation(ops.concatenate(upscaled, axis=-1))

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        return (*input_shape[:-1], len(self.factors) * self.filters)

    def _for_each_stack(self, name: str, value: Any) -> list[Any]:
        values = list(value) if isinstance(value, Iterable) else [value] * len(self.factors)
        if len(values) != len(self.factors):
            raise ValueError(
                f"`{name}` needs one entry for each of the factors {self.factors}. "
                f"Received: {value!r}"
            )
        return values
