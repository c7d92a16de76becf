"""What the convolutional layers share: `Conv2D`'s weight options, and running the fast forms."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.composite import Configurable
from app.layers.convolution import Form, Geometry, Tensor, choose_form

Filters = tuple[Tensor, Tensor | None]
"""A kernel and its bias."""

USUAL_BATCH = 64
# A larger band or spectrum would bloat an export, and costs little to recompute in each call.
LARGEST_CONSTANT = 2**19


class BaseConv(Configurable, keras.layers.Layer):
    """A layer that runs one or more convolutions, each in its fastest form.

    A subclass sets `geometries` in `build`, and gives their weights in `kernels_and_biases`.
    """

    def __init__(
        self,
        filters: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = arguments.positive("filters", filters)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        self.data_format = arguments.data_format(data_format)
        self.geometries: tuple[Geometry, ...] = ()
        self._folded: list[Callable[[Tensor], Tensor]] = []
        self._folded_for: int | None = None

    def kernels_and_biases(self) -> list[Filters]:
        """The filters of each convolution, in the order of `geometries`."""
        raise NotImplementedError

    def forms(self, batch_size: int, *, training: bool = True) -> list[Form]:
        """How each convolution is computed for batches of this size."""
        return [choose_form(each, batch_size, training=training) for each in self.geometries]

    def fold(self, batch_size: int) -> None:
        """Turn all that depends only on the weights into constants. The layer stops learning."""
        pairs = zip(self.forms(batch_size, training=False), self.kernels_and_biases(), strict=False)
        self._folded = [_with_constants(form, *filters) for form, filters in pairs]
        self._folded_for = batch_size

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": keras.activations.serialize(self.activation)}

    def _add_filters(self, shape: tuple[int, ...], suffix: str = "") -> Filters:
        kernel = self.add_weight(
            name=f"kernel{suffix}",
            shape=shape,
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        if not self.use_bias:
            return kernel, None
        return kernel, self.add_weight(
            name=f"bias{suffix}",
            shape=shape[-1:],
            initializer=self.bias_initializer,
            regularizer=self.bias_regularizer,
            constraint=self.bias_constraint,
        )

    def _convolve(self, inputs: Sequence[Tensor], geometries: Sequence[Geometry]) -> list[Tensor]:
        """Run each convolution on its input."""
        if self._folded and tuple(geometries) == tuple(self.geometries):
            return [convolve(images) for convolve, images in zip(self._folded, inputs, strict=True)]
        batch_size = inputs[0].shape[0] if isinstance(inputs[0].shape[0], int) else USUAL_BATCH
        forms = [choose_form(geometry, batch_size) for geometry in geometries]
        return [
            form.apply(images, form.prepare(ops.convert_to_tensor(kernel)), bias)
            for form, images, (kernel, bias) in zip(
                forms, inputs, self.kernels_and_biases(), strict=True
            )
        ]


def _with_constants(form: Form, kernel: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    prepared = ops.convert_to_numpy(form.prepare(ops.convert_to_tensor(kernel)))
    is_small = prepared.size <= LARGEST_CONSTANT
    constant = prepared if is_small else ops.convert_to_numpy(kernel)
    offsets = None if bias is None else ops.convert_to_numpy(bias)

    def convolve(images: Tensor) -> Tensor:
        filters = ops.convert_to_tensor(constant)
        return form.apply(
            images,
            filters if is_small else form.prepare(filters),
            None if offsets is None else ops.convert_to_tensor(offsets),
        )

    return convolve
