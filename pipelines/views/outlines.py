"""Where a box lies in a view at the input size, as left, top, right and bottom in shares of it."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pipelines.settings import Fit, Shape
from pipelines.views.cutting import windows_of
from pipelines.views.fitting import after_fit
from pipelines.views.protocols import View
from pipelines.views.scenes import boxes_of


def true_box(example: pd.DataFrame, view: View, shape: Shape, fit: Fit) -> np.ndarray:
    """The labelled box of one object, in a scene or close up."""
    (window,), (box,) = windows_of(example, view), boxes_of(example)
    sides = window[2:] - window[:2]
    return after_fit(((box.reshape(2, 2) - window[:2]) / sides).ravel(), sides[::-1], shape, fit)


def found_box(
    box: ArrayLike, example: pd.DataFrame, view: View, shape: Shape, fit: Fit
) -> np.ndarray:
    """From shares of the image that `originals` gave, which is already fitted in scaled views."""
    if not view.is_scene and (view.scale != 100 or view.fill == "clutter"):
        return np.asarray(box)
    ((left, top, right, bottom),) = windows_of(example, view)
    return after_fit(box, (bottom - top, right - left), shape, fit)
