"""A row of a YOLO label file: a class id, then a box, a polygon, or a box with key points."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from pipelines.sources.boxes.shapes import around, centred
from scaleproof.boxes import Corners

Names = dict[int, str] | None
"""Each class id's name. Without any, the ids are the classes."""

ROW = re.compile(rb"(?m)^(\xef\xbb\xbf)?[ \t]*\d+(\.0*)?([ \t]+-?[\d.]+([eE][-+]?\d+)?){4,}\s*$")


def label(cell: str, names: Names) -> str:
    whole = re.fullmatch(r"(\d+)(\.0*)?", cell)
    if whole and (names is None or names.get(int(whole[1]))):
        return str(int(whole[1])) if names is None else names[int(whole[1])]
    known = f"; the ids run from {min(names)} to {max(names)}" if names else ""
    raise ValueError(f"no class has the id {cell[:40]}{known}")


def corners(values: Sequence[float]) -> Corners:
    """From a centre and a size, perhaps with a confidence, or from a polygon's points."""
    if len(values) in (4, 5):
        return centred(*values[:4])
    if len(values) < 6 or len(values) % 2:
        raise ValueError("it is not a class id with centre x, centre y, width and height")
    return around(zip(values[::2], values[1::2], strict=True))


def kind_of(rows: Sequence[Sequence[float]]) -> Literal["polygons", "key points", "unclear"]:
    """What the rows with more than a box hold, where no `kpt_shape` says so."""
    rows = [row for row in rows if len(row) > 5]
    if len({*map(len, rows)}) != 1:
        return "polygons"  # Every object has the same number of key points.
    values = np.array(rows)
    if values.shape[1] % 3 == 1 and np.isin(values[:, 6::3], (0, 1, 2)).all():
        return "key points"  # Each is x, y and a visibility.
    if values.shape[1] % 2:
        return "polygons"
    centre, size = values[:, :2], values[:, 2:4]
    points = np.ma.masked_less_equal(values[:, 4:].reshape(len(rows), -1, 2), 0)  # Unseen points.
    # As a box with key points, the box lies in the photo and around the points.
    fits = (abs(centre - 0.5) + size / 2 <= 0.52) & (abs(points.mean(1) - centre) <= size / 2)
    # As a polygon, the second vertex is far from the others, or the first is amid them.
    is_far = (abs(size - centre) > size / 2).any(1)
    is_amid = ((points.min(1) <= centre) & (centre <= points.max(1))).filled(False).all(1)
    could_be = fits.filled(True).all(1).mean() >= 0.9 and (is_far | is_amid).any()
    return "unclear" if could_be else "polygons"
