"""Equal ways to compute a convolution, and the choice between them.

Keras offers only the back end's own convolution, with which SFCNN trains twenty times slower on a
CPU: its weight gradient has no fast path for large kernels.
"""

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
