"""The upright box around a polygon, or around a rotated rectangle or ellipse."""

import math
from collections.abc import Iterable, Sequence

from scaleproof.boxes import Corners

Size = tuple[float, float]
"""Width and height."""


def around(points: Iterable[Sequence[float]]) -> Corners:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated(corners: Corners, degrees: float, size: Size, *, is_ellipse: bool = False) -> Corners:
    """Around the shape when it is rotated about its centre, within a photo of this size."""
    if not degrees % 360:
        return corners
    left, top, right, bottom = corners
    width, height = right - left, bottom - top
    cos, sin = (abs(part(math.radians(degrees))) for part in (math.cos, math.sin))
    spans = [(width * cos, height * sin), (width * sin, height * cos)]
    sides = [math.hypot(*span) if is_ellipse else sum(span) for span in spans]
    a, b, c, d = (round(v, 6) for v in centred((left + right) / 2, (top + bottom) / 2, *sides))
    return clipped((a, b, c, d), size)


def clipped(corners: Corners, size: Size) -> Corners:
    """Tools let a rotated shape overhang the photo. One whose centre is outside stays a fault."""
    left, top, right, bottom = corners
    width, height = (side or math.inf for side in size)
    if not (0 <= (left + right) / 2 <= width and 0 <= (top + bottom) / 2 <= height):
        return corners
    return max(left, 0), max(top, 0), min(right, width), min(bottom, height)
