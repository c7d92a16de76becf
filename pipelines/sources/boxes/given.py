"""Tables of boxes without labels, which a caller gives to have them classified."""

import os
from collections.abc import Sequence
from pathlib import Path

from pipelines.cells import as_text
from pipelines.examples import Example
from pipelines.settings import NONE, DataSettings
from pipelines.sources.boxes.tables import unlabelled_boxes
from pipelines.sources.locating import image_root, locate
from pipelines.sources.tables.headings import checked_rows
from pipelines.sources.tables.opening import read_rows
from pipelines.sources.tables.rows import Row, Table
from scaleproof.boxes import GivenBox
from scaleproof.errors import UserError
from scaleproof.videos import without_time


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
    parts = [*map(without_time, photo_names(boxes))]
    names = [*dict.fromkeys(name for name, _ in parts)]
    folder = image_root(table.parent, DataSettings(image_root=root))
    if not any(os.path.isfile(folder / name) for name in names):  # noqa: PTH113
        here = (Path(name).resolve() for name in names if os.path.isfile(name))  # noqa: PTH113
        if any(root is None or file.is_relative_to(folder.resolve()) for file in here):
            folder = Path()
    files = locate(table, folder, [Example(name, "") for name in names])
    if folders := [file for file in files if os.path.isdir(file)]:  # noqa: PTH112
        raise UserError(f"{table} names the folder {folders[0]}. Give each box its photo's file.")
    located = dict(zip(names, files, strict=True))
    return [Path(f"{located[name]}{time}") for name, time in parts]
