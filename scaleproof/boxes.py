"""Boxes without labels, which a caller gives to have them classified."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from scaleproof.errors import UserError

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom."""
MARGIN = 1.1
"""The side of a window at scale 100, divided by its box's longer side."""
_LEAST_INSIDE = 0.5
"""Detectors let boxes overhang the edge. Less than this in the photo means wrong coordinates."""


class MisplacedBoxError(UserError):
    """A box that cannot be cut from its photo."""


class GivenBox(NamedTuple):
    photo: int
    """Its photo's position among the photos."""
    corners: Corners | None
    """None for a table's row that has only a path."""
    where: str
    """What messages call it."""
    in_shares: bool = False
    stated_size: tuple[float, float] | None = None
    name: str = ""
    """The photo's path, as a table spells it."""

    def in_pixels(self, shape: Sequence[int]) -> list[float]:
        """Its corners in an upright photo of this `shape`, which they may overhang."""
        height, width = shape[:2]
        size, photo = np.array([width, height] * 2), self.name or "the photo"
        corners = np.array(self.corners, float) * (size if self.in_shares else 1)
        if self.stated_size and all(self.stated_size) and self.stated_size != (width, height):
            stated = "{:g}x{:g}".format(*self.stated_size)
            fault = f"is for a photo of {stated}, but {photo} is {width}x{height}"
        elif not (np.isfinite(corners).all() and min(corners[2:] - corners[:2]) >= 1):
            fault = "is not at least a pixel wide and high"
        elif _area(corners.clip(0, size)) < _LEAST_INSIDE * _area(corners):
            fault = f"lies outside {photo}, which is {width}x{height}"
        else:
            return corners.tolist()
        span = "from ({:g}, {:g}) to ({:g}, {:g})".format(*corners)
        raise MisplacedBoxError(
            f"{self.where}: the box {span} {fault}. Give xmin, ymin, xmax and ymax in the "
            "upright photo's pixels"
        )


def _area(corners: np.ndarray) -> float:
    return float((corners[2:] - corners[:2]).clip(min=0).prod())


def listed_boxes(by_photo: Sequence[Sequence[Corners]]) -> list[GivenBox]:
    """From each photo's boxes, in pixels or else all in shares."""
    in_shares = are_shares(corners for own in by_photo for corners in own)
    return [
        GivenBox(photo, corners, f"Box {at} of image {photo}", in_shares)
        for photo, own in enumerate(by_photo)
        for at, corners in enumerate(own)
    ]


def are_shares(boxes: Iterable[Corners]) -> bool:
    """If every coordinate is below 2, they are shares of the photo and not pixels."""
    return all(max(corners) < 2 for corners in boxes)


def close_up_windows(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A square (n, 4) around each box, moved or cut to lie in a photo of that width and height."""
    longer = (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True)
    sides = np.maximum(np.rint(MARGIN * longer), 1)
    corners = np.rint((boxes[:, :2] + boxes[:, 2:] - sides) / 2)
    sides = np.minimum(sides, sizes)
    corners = np.clip(corners, 0, sizes - sides)
    return np.hstack([corners, corners + sides]).astype(int)
