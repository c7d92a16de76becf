"""Equal ways to compute a convolution, and the choice between them.

Keras offers only the back end's own convolution, with which SFCNN trains twenty times slower on a
CPU: its weight gradient has no fast path for large kernels.
"""

from app.layers.convolution.choice import Form, choose_form, is_worth_fusing
from app.layers.convolution.direct import Tensor
from app.layers.convolution.geometry import Axis, Geometry

__all__ = ["Axis", "Form", "Geometry", "Tensor", "choose_form", "is_worth_fusing"]
