"""Tables of boxes: a row for each, or Label Studio's list of rectangles in a cell."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations, Box, Corners
from pipelines.sources.locating import image_root, locate, split_named_in
from pipelines.sources.tables.headings import example_in, open_rows, plain
from pipelines.sources.tables.rows import Row, Table
from pipelines.wording import counted

_LAYOUTS = {
    "corners": (
        *("xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2"),
        *("left top right bottom", "xtl ytl xbr ybr"),
    ),
    "centre": ("xcenter ycenter", "centerx centery", "xcentre ycentre", "cx cy", "xc yc"),
    "corner": ("xmin ymin", "left top", "x y"),
}
"""The headings of a box. A centre or a corner comes with a width and a height."""

_PREFIXES = ("bbox", "box", "roi", "")
_SIZES = ("imagewidth imageheight", "imgwidth imgheight", "imgw imgh", "width height")
_log = logging.getLogger(__name__)


class _Rectangle(msgspec.Struct):
    """In percent of the photo."""

    x: float
    y: float
    width: float
    height: float
    rectanglelabels: tuple[str]
    rotation: float = 0
    original_width: float = 0
    original_height: float = 0


def holds_boxes(table: Table, rows: list[Row]) -> bool:
    cells = (row.cells[table.columns["label"]] for row in rows)
    return bool(_layout(table)) or any('"rectanglelabels"' in cell for cell in cells)


def read_box_tables(folder: Path, files: list[Path], settings: DataSettings) -> Annotations:
    """A table for each split, in the split's folder."""
    found = Annotations(folder)
    for file in files:
        table, rows = open_rows(file, settings)
        add_boxes(found, table, rows, settings, split_named_in(file.parent.name))
    return found


def add_boxes(
    found: Annotations, table: Table, rows: list[Row], settings: DataSettings, split: str = ""
) -> None:
    layout = _layout(table)
    used = [table.columns["label"], *(layout[1] if layout else ())]
    if bare := [row.line for row in rows if not any(row.cells[at] for at in used)]:
        count = counted(len(bare), "row")
        _log.info("Leaving out %s of %s with no box, from line %s.", count, table.file, bare[0])
    rows = [row for row in rows if any(row.cells[at] for at in used)]
    examples = [example_in(table, row, without=used) for row in rows]
    examples = [example._replace(split=example.split or split) for example in examples]
    root = image_root(table.file.parent, settings)
    photos = locate(table.file, root, examples) if examples else []
    name, sizes = found.name(table.file), _size_columns(table, used)
    boxes = []
    for row, example, photo in zip(rows, examples, photos, strict=True):
        where = f"{name}, line {row.line}"
        try:
            if layout:
                corners = _corners(layout[0], [_number(row.cells[at]) for at in layout[1]])
                width, height = [_number(row.cells[at] or "0") for at in sizes] or (0, 0)
                boxes.append(Box(example, photo, corners, where, False, (width, height)))
            else:
                boxes += _rectangles(example, photo, where)
        except (ValueError, msgspec.DecodeError) as error:
            found.problems.append(f"{where}: {error}")
    # Beside corners, `width` and `height` may be the box's own.
    if all(map(_states_own_size, boxes)) and any(max(box.corners[:2]) > 1 for box in boxes):
        boxes = [box._replace(stated_size=None) for box in boxes]
    # No box in pixels lies within the first two of them.
    in_shares = all(max(box.corners) < 2 for box in boxes)
    found.boxes += [box._replace(in_shares=box.in_shares or in_shares) for box in boxes]


def _states_own_size(box: Box) -> bool:
    left, top, right, bottom = box.corners
    width, height = box.stated_size or (0, 0)
    return not box.in_shares and max(abs(right - left - width), abs(bottom - top - height)) <= 1


def _layout(table: Table) -> tuple[str, list[int]] | None:
    """How the table gives a box, and in which four columns."""
    header = [plain(cell) for cell in table.header.cells]
    for kind, spellings in _LAYOUTS.items():
        ends = [""] if kind == "corners" else [" w h", " width height"]
        for prefix in _PREFIXES:
            for spelling in (start + end for start in spellings for end in ends):
                headings = [prefix + word for word in spelling.split()]
                if all(heading in header for heading in headings):
                    return kind, [header.index(heading) for heading in headings]
    corners = _LAYOUTS["corners"][0].split()
    if {"bbox", "bboxe", "boundingbox"} & {*header} or len({*corners} & {*header}) > 1:
        raise UserError(
            f"{table.file} seems to hold boxes, but has no column "
            f"{', '.join(name for name in corners if name not in header)}. Give each box as "
            "xmin, ymin, xmax and ymax."
        )
    return None


def _size_columns(table: Table, used: list[int]) -> list[int]:
    free = {plain(cell): at for at, cell in enumerate(table.header.cells) if at not in used}
    pairs = (spelling.split() for spelling in _SIZES)
    return next(([free[name] for name in pair] for pair in pairs if {*pair} <= free.keys()), [])


def _number(cell: str) -> float:
    try:
        # A comma before three digits could mark thousands as well as decimals.
        return float(cell if len(cell.partition(",")[2]) == 3 else cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is not a plain number, such as 1234.5") from None


def _corners(kind: str, values: list[float]) -> Corners:
    x, y, third, fourth = values
    if kind == "corners":
        return x, y, third, fourth
    left, top = (x - third / 2, y - fourth / 2) if kind == "centre" else (x, y)
    return left, top, left + third, top + fourth


def _rectangles(example: Example, photo: Path, where: str) -> Iterator[Box]:
    for box in msgspec.json.decode(str(example.label), type=list[_Rectangle]):
        if box.rotation % 360:
            raise ValueError("a rectangle is rotated, and only upright ones are read")
        shares = [percent / 100 for percent in (box.x, box.y, box.width, box.height)]
        labelled = example._replace(label=box.rectanglelabels[0])
        size = (box.original_width, box.original_height)
        yield Box(labelled, photo, _corners("corner", shares), where, True, size)
