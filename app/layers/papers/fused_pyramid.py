"""A linear pyramid and the layers after it as one computation, in the frequency domain."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import keras
from keras import ops

from app.layers.base_conv import LARGEST_CONSTANT
from app.layers.convolution import Form, Geometry, Tensor
from app.layers.convolution.fourier import Fourier, from_planes, to_planes
from app.layers.convolution.spectral import Spectral
from app.layers.fast_conv import FastConv
from app.layers.papers.stacked_filters_conv import StackedFiltersConv
from app.layers.papers.upscaling import upscaled_spectrum


class FusedPyramid(keras.layers.Layer):
    """Computes `later(conv(pyramid(images)))` and its gradients, with those layers' weights.

    Upscaling and the Fourier transform are both linear, so each stack's small maps go straight
    to the spectrum that `conv` needs, and the pyramid's output is never formed. A full-size stack
    is composed with `conv` into one filter. The maps stay planes through the `later` layers,
    which are `FastConv`, `MaxPooling2D` or `ReLU`.

    `app.layers.fusing` puts it in working copies of a model. It is never saved.
    """

    def __init__(
        self, pyramid: StackedFiltersConv, conv: FastConv, later: Sequence[keras.Layer] = ()
    ) -> None:
        super().__init__(dtype=pyramid.dtype_policy)
        self.pyramid, self.conv, self.later = pyramid, conv, list(later)
        self.input_spec, self.built = pyramid.input_spec, True
        self._basis = Fourier.for_all(*pyramid.geometries, *conv.geometries)
        self._constants: list[Any] = []

    @property
    def geometries(self) -> list[Geometry]:
        convolutions = (self.pyramid, self.conv, *self._later_convolutions())
        return [geometry for layer in convolutions for geometry in layer.geometries]

    def forms(self, batch_size: int, *, training: bool = True) -> list[Form]:
        return [Spectral(geometry) for geometry in self.geometries]

    def fold(self, batch_size: int) -> None:
        """Turn the filters' spectra into constants, unless they are large."""
        spectra = [ops.convert_to_numpy(each) for each in self._filters()]
        self._constants = spectra if max(each.size for each in spectra) <= LARGEST_CONSTANT else []

    def call(self, images: Tensor) -> Tensor:
        filters = (ops.cast(each, images.dtype) for each in self._constants or self._filters())
        planes = _activated(self.conv, self._through_conv(to_planes(images), filters))
        for layer in self.later:
            if isinstance(layer, FastConv):
                form = Spectral(layer.geometries[0])
                planes = _activated(layer, form.apply_to_planes(planes, next(filters), layer.bias))
            else:  # it treats all channels alike, so the batch can pass as more channels
                height, width, channels, _ = planes.shape
                maps = layer.call(ops.reshape(planes, (1, height, width, -1)))
                planes = ops.reshape(maps, (*maps.shape[1:3], channels, -1))
        return from_planes(planes)

    def compute_output_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        for layer in (self.pyramid, self.conv, *self.later):
            shape = layer.compute_output_shape(shape)
        return shape

    def _filters(self) -> Iterator[Tensor]:
        """The spectra of all filters, in the order of their use."""
        stacks = zip(self.pyramid.kernels, self.pyramid.geometries, self._parts(), strict=True)
        for kernel, geometry, part in stacks:
            own = self._basis.filters(ops.convert_to_tensor(kernel), geometry)
            of_conv = self._basis.filters(part, self.conv.geometries[0])
            yield from [ops.matmul(of_conv, own)] if self._composes(geometry) else [own, of_conv]
        for layer in self._later_convolutions():
            yield Spectral(layer.geometries[0]).prepare(ops.convert_to_tensor(layer.kernel))

    def _through_conv(self, planes: Tensor, filters: Iterator[Tensor]) -> Tensor:
        pyramid, basis, bias = self.pyramid, self._basis, self.conv.bias
        upscaled = partial(
            upscaled_spectrum,
            basis=basis,
            size=planes.shape[:2],
            interpolation=pyramid.interpolation,
            gradient=pyramid.gradient,
        )
        images, terms = basis.spectrum(planes), []
        for geometry, factor, own_bias, part in zip(
            pyramid.geometries, pyramid.factors, pyramid.biases, self._parts(), strict=True
        ):
            spectrum = ops.matmul(next(filters), images)
            if not self._composes(geometry):
                maps = basis.outputs(spectrum, geometry, own_bias)
                spectrum = ops.matmul(next(filters), upscaled(maps, factor))
            elif own_bias is not None:
                constant = ops.sum(own_bias[:, None] * part, axis=(0, 1, 2))
                bias = constant if bias is None else bias + constant
            terms.append(spectrum)
        return basis.outputs(reduce(add, terms), self.conv.geometries[0], bias)

    def _parts(self) -> list[Tensor]:
        """`conv`'s kernel, split by the stack whose maps it reads."""
        return ops.split(ops.convert_to_tensor(self.conv.kernel), len(self.pyramid.factors), axis=2)

    def _composes(self, stack: Geometry) -> bool:
        """Padding between the two filters, or any resampling, keeps them from being one."""
        (conv,) = self.conv.geometries
        is_padded = any(axis.before or axis.after for axis in (conv.rows, conv.columns))
        axes = (stack.rows, stack.columns)
        return not is_padded and all(a.stride == 1 and a.output == a.size for a in axes)

    def _later_convolutions(self) -> list[FastConv]:
        return [layer for layer in self.later if isinstance(layer, FastConv)]


def _activated(layer: FastConv, planes: Tensor) -> Tensor:
    if layer.activation is keras.activations.linear:
        return planes
    return to_planes(layer.activation(from_planes(planes)))  # some activations mix the channels
