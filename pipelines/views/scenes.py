"""Windows of real pixels around a boxed object. Boxes and windows are left, top, right, bottom.

At scale 100 a window is a square of 1.1 times the box's longer side, and at scale z it is 100 / z
times that. A hash of the photo and box fixes its position, so all models get the same windows.
"""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pipelines.views.fitting import after_fit
from pipelines.views.protocols import PROTOCOLS, View
from scaleproof.boxes import MARGIN, close_up_windows
from scaleproof.shapes import Fit, Shape

_MOST_COVERED = 0.1
NO_ROOM = "too large or too near the edge for every window to fit in the photo"
CROWDED = "with an object of another class in view"


def boxes_of(rows: pd.DataFrame) -> np.ndarray:
    return np.array(rows["box"].tolist(), float).reshape(-1, 4)


def longer_sides(rows: pd.DataFrame) -> np.ndarray:
    boxes = boxes_of(rows)
    return (boxes[:, 2:] - boxes[:, :2]).max(1)


def windows(rows: pd.DataFrame, zoom: float) -> np.ndarray:
    """Each object's window (n, 4) in whole pixels. It may extend beyond the photo.

    From scale 100 up it is centred. Below, it lies anywhere in the photo that shows all of the box.
    """
    boxes, photos = boxes_of(rows), _sizes(rows)
    sides = np.maximum(np.rint(MARGIN * longer_sides(rows) / zoom), 1)[:, None]
    corners = (boxes[:, :2] + boxes[:, 2:] - sides) / 2
    if zoom < 1:
        first, last = np.maximum(boxes[:, 2:] - sides, 0), np.minimum(boxes[:, :2], photos - sides)
        keys = zip(rows["digest"], np.rint(boxes).astype(int).tolist(), strict=True)
        drawn = b"".join(hashlib.sha256(f"{key}{zoom}".encode()).digest()[:4] for key in keys)
        corners = first + np.frombuffer(drawn, "<u2").reshape(-1, 2) / 2**16 * (last - first)
    return np.hstack([np.rint(corners), np.rint(corners) + sides]).astype(int)


def close_ups(rows: pd.DataFrame) -> np.ndarray:
    """The windows at scale 100, moved or cut to lie in their photos. Every object has one."""
    return close_up_windows(boxes_of(rows), _sizes(rows))


def windows_of(rows: pd.DataFrame, view: View) -> np.ndarray:
    """The part of each photo that a view starts from. Without a box, that is all of it."""
    if "box" not in rows:
        return np.pad(rows[["width", "height"]].to_numpy(int), ((0, 0), (2, 0)))
    return windows(rows, view.zoom) if view.is_scene else close_ups(rows)


def true_box(example: pd.DataFrame, view: View, shape: Shape, fit: Fit) -> np.ndarray:
    """One object's labelled box, in shares of its scene or close-up at the input size."""
    (window,), (box,) = windows_of(example, view), boxes_of(example)
    sides = window[2:] - window[:2]
    return after_fit(((box.reshape(2, 2) - window[:2]) / sides).ravel(), sides[::-1], shape, fit)


def found_box(
    box: ArrayLike, example: pd.DataFrame, view: View, shape: Shape, fit: Fit
) -> np.ndarray:
    """The same for a box in shares of an image from `originals`, which fits only scaled views."""
    if not (view.is_scene or view.is_whole) and (view.scale != 100 or view.fill == "clutter"):
        return np.asarray(box)
    ((left, top, right, bottom),) = windows_of(example, view)
    return after_fit(box, (bottom - top, right - left), shape, fit)


def why_left_out(rows: pd.DataFrame) -> pd.Series:
    """Why `scenes` cannot score each object, or "" if it can. Pass all of a photo's rows."""
    zooms = [view.zoom for view in PROTOCOLS["scenes"].views]
    every = np.array([windows(rows, zoom) for zoom in zooms])
    fits = ((every[..., :2] >= 0) & (every[..., 2:] <= _sizes(rows))).min(axis=(0, 2))
    reasons = np.where(fits, "", NO_ROOM).astype(object)
    boxes, labels, widest = boxes_of(rows), rows["label"].to_numpy(), every[np.argmin(zooms)]
    limits = _MOST_COVERED * (MARGIN * longer_sides(rows)) ** 2
    for photo in rows.groupby("digest", sort=False).indices.values():
        for at in photo[fits[photo]]:
            others = boxes[photo[labels[photo] != labels[at]]]
            ends = np.minimum(others[:, 2:], widest[at, 2:])
            overlaps = (ends - np.maximum(others[:, :2], widest[at, :2])).clip(min=0).prod(1)
            if (overlaps > limits[at]).any():
                reasons[at] = CROWDED
    return pd.Series(reasons, rows.index)


def _sizes(rows: pd.DataFrame) -> np.ndarray:
    return rows[["width", "height"]].to_numpy(int)
