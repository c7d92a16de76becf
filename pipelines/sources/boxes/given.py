"""Boxes without labels, which a caller gives to have them classified."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.cells import as_text
from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.settings import NONE, DataSettings
from pipelines.sources.boxes.annotations import Corners
from pipelines.sources.boxes.tables import are_shares, unlabelled_boxes
from pipelines.sources.locating import image_root, locate
from pipelines.sources.tables.headings import checked_rows
from pipelines.sources.tables.opening import read_rows
from pipelines.sources.tables.rows import Row, Table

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


def tabled_boxes(source: Path | Table, path_column: str | None = None) -> list[GivenBox]:
    """A box for each row of a table. Each `name` is a photo, numbered as it first appears."""
    settings = DataSettings(
        path_column=path_column, label_column=NONE, split_column=NONE, group_column=NONE
    )
    if isinstance(source, Table):
        table, rows = checked_rows(source, settings, one_hot=False)
    elif source.is_file():
        table, rows = read_rows(source, settings, one_hot=False)
    else:
        raise UserError(f"{source} is not a file. Give a table with a path and corners a row.")
    photos: dict[str, int] = {}
    given = []
    for row, box in zip(rows, unlabelled_boxes(table, rows), strict=True):
        name = _path_in(table, row)
        photo = photos.setdefault(name, len(photos))
        facts = (box.in_shares, box.stated_size) if box else (False, None)
        given.append(GivenBox(photo, box.corners if box else None, table.where(row), *facts, name))
    return given


def _path_in(table: Table, row: Row) -> str:
    if not (cell := row.cells[table.columns["path"]]) or "\0" in cell:
        raise UserError(f"{table.where(row)} has no path. Mend the row or remove it.")
    return cell[1:] if as_text(cell[1:]) == cell else cell  # as `predict` prints `-1.jpg`


def photo_names(boxes: Sequence[GivenBox]) -> list[str]:
    """Each photo's path in a table, in the order of their numbers."""
    return [name.replace("\\", "/") for name in dict.fromkeys(box.name for box in boxes)]


def photo_files(boxes: Sequence[GivenBox], table: Path, root: str | None = None) -> list[Path]:
    """Paths start from `root`, or else from the table's folder, as in training.

    Failing that they start from the working folder, as those that `predict` prints do.
    """
    names = photo_names(boxes)
    folder = image_root(table.parent, DataSettings(image_root=root))
    if not any(os.path.isfile(folder / name) for name in names):  # noqa: PTH113
        here = (Path(name).resolve() for name in names if os.path.isfile(name))  # noqa: PTH113
        if any(root is None or file.is_relative_to(folder.resolve()) for file in here):
            folder = Path()
    files = locate(table, folder, [Example(name, "") for name in names])
    if folders := [file for file in files if os.path.isdir(file)]:  # noqa: PTH112
        raise UserError(f"{table} names the folder {folders[0]}. Give each box its photo's file.")
    return files
