"""Windows of real pixels around a boxed object. Boxes and windows are left, top, right, bottom.

At scale 100 a window is a square of 1.1 times the box's longer side, and at scale z it is 100 / z
times that. A hash of the photo and box fixes its position, so all models get the same windows.
"""

import hashlib

import numpy as np
import pandas as pd

from pipelines.views.protocols import MARGIN, PROTOCOLS

_MOST_COVERED = 0.1
NO_ROOM = "too large or too near the edge for every window to fit in the photo"
CROWDED = "with an object of another class in view"


def boxes_of(rows: pd.DataFrame) -> np.ndarray:
    return np.array(rows["box"].tolist(), float).reshape(-1, 4)


def longer_sides(rows: pd.DataFrame) -> np.ndarray:
    boxes = boxes_of(rows)
    return (boxes[:, 2:] - boxes[:, :2]).max(1)


def windows(rows: pd.DataFrame, zoom: float) -> np.ndarray:
    """In whole pixels. One that does not fit overhangs its photo.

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
    squares, photos = windows(rows, 1), _sizes(rows)
    sides = np.minimum(squares[:, 2:] - squares[:, :2], photos)
    corners = np.clip(squares[:, :2], 0, photos - sides)
    return np.hstack([corners, corners + sides])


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
