"""Convolution as a product of Fourier transforms, at a cost that ignores the kernel's size."""

from dataclasses import dataclass

from keras import ops

from app.layers.convolution.direct import Tensor
from app.layers.convolution.fourier import Fourier, from_planes, to_planes
from app.layers.convolution.geometry import Geometry


@dataclass(frozen=True)
class Spectral:
    geometry: Geometry
    name = "spectral"

    @property
    def basis(self) -> Fourier:
        return Fourier.for_all(self.geometry)

    def prepare(self, kernel: Tensor) -> Tensor:
        return self.basis.filters(kernel, self.geometry)

    def apply(self, images: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        return from_planes(self.apply_to_planes(to_planes(images), filters, bias))

    def apply_to_planes(self, planes: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        spectrum = ops.matmul(filters, self.basis.spectrum(planes))
        return self.basis.outputs(spectrum, self.geometry, bias)
