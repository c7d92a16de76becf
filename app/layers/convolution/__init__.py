"""Equal ways to compute a convolution, and the choice between them."""

from app.layers.convolution.banded import Banded
from app.layers.convolution.choice import Form, choose_form
from app.layers.convolution.direct import Direct, Tensor
from app.layers.convolution.geometry import Axis, Geometry
from app.layers.convolution.spectral import Spectral
from app.layers.convolution.unrolled import Unrolled

__all__ = [
    "Axis",
    "Banded",
    "Direct",
    "Form",
    "Geometry",
    "Spectral",
    "Tensor",
    "Unrolled",
    "choose_form",
]
