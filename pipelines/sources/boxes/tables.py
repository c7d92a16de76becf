"""Tables of boxes: a row for each, or Label Studio's list of regions in a cell."""

import logging
import re
from pathlib import Path

import msgspec

from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.boxes import label_studio
from pipelines.sources.boxes.annotations import Annotations, Box, is_flag_set
from pipelines.sources.columns import plain
from pipelines.sources.locating import image_root, locate, split_named_in
from pipelines.sources.tables.headings import checked_rows, example_in, read_csv, require_columns
from pipelines.sources.tables.rows import Row, Table
from scaleproof.boxes import Corners, are_shares
from scaleproof.errors import UserError
from scaleproof.wording import counted, some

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


def holds_boxes(table: Table, rows: list[Row], settings: DataSettings) -> bool:
    cells = (row.cells[table.columns["label"]] for row in rows)
    if not settings.rules.box_exports:
        cells = (cell for cell in cells if '"rectanglelabels"' in cell)
    return any(map(label_studio.holds_regions, cells)) or bool(_layout(table))


def read_box_tables(folder: Path, files: list[Path], settings: DataSettings) -> Annotations:
    """A table for each split, in the split's folder."""
    found = Annotations(folder)
    for file in files:
        table, rows = checked_rows(read_csv(file, settings), settings)
        require_columns(table, "label")
        add_boxes(found, table, rows, settings, split_named_in(file.parent.name))
    return found


def add_boxes(
    found: Annotations, table: Table, rows: list[Row], settings: DataSettings, split: str = ""
) -> None:
    is_current, label = settings.rules.box_exports, table.columns["label"]
    regions = [
        at
        for at in (range(len(table.header.cells)) if is_current else [label])
        if any(label_studio.holds_regions(row.cells[at]) for row in rows)
    ]
    layout = None if label in regions else _layout(table)
    used = [label, *(layout[1] if layout else regions)]
    if is_current and not layout:
        rows = _newest_annotations(table, rows)
    if is_current and layout:
        _refuse_thousands_points(table, rows, layout[1])
    bare = {row.line for row in rows if not any(row.cells[at] for at in used)}
    # Such a row is a photo with no objects, and needs no label.
    rows = [
        row._replace(cells=[*row.cells[:label], "-", *row.cells[label + 1 :]])
        if row.line in bare
        else row
        for row in rows
        if row.line not in bare or (is_current and row.cells[table.columns["path"]])
    ]
    examples = [example_in(table, row, without=used) for row in rows]
    examples = [example._replace(split=example.split or split) for example in examples]
    root = image_root(table.file.parent, settings)
    photos = locate(table.file, root, examples)
    name, sizes = found.name(table.file), _size_columns(table, used)
    boxes = []
    for row, example, photo in zip(rows, examples, photos, strict=True):
        found.add_photo(photo, example)
        if row.line in bare:
            continue
        where = f"{name}, {'row' if name.endswith('.json') else 'line'} {row.line}"
        try:
            if layout:
                corners, size = _numbers_in(row, layout, sizes)
                ignored = is_current and any(map(is_flag_set, table.header.cells, row.cells))
                boxes.append(Box(example, photo, corners, where, False, size, ignored))
            else:
                cells = [row.cells[at] for at in regions if row.cells[at]]
                boxes += label_studio.boxes_in(cells, example, photo, where, settings.rules)
        except (ValueError, msgspec.DecodeError) as error:
            found.problems.append(f"{where}: {error}")
    found.boxes += _with_units(boxes)


def unlabelled_boxes(table: Table, rows: list[Row]) -> list[Box | None]:
    """Each row's box, or None if its corners are empty. The photos are not looked for."""
    if not (layout := _layout(table)):
        raise UserError(
            f"{table.file} has no boxes. Its columns are {some(table.header.cells, 20)}. Give each "
            "box as xmin, ymin, xmax and ymax."
        )
    _refuse_thousands_points(table, rows, layout[1])
    boxes, sizes = {}, _size_columns(table, layout[1])
    for row in (row for row in rows if any(row.cells[at] for at in layout[1])):
        try:
            corners, size = _numbers_in(row, layout, sizes)
        except ValueError as error:
            raise UserError(f"{table.where(row)}: {error}. Mend the row or remove it.") from None
        boxes[id(row)] = Box(Example("", ""), Path(), corners, table.where(row), False, size)
    boxes = dict(zip(boxes, _with_units([*boxes.values()]), strict=True))
    return [boxes.get(id(row)) for row in rows]


def _refuse_thousands_points(table: Table, rows: list[Row], columns: list[int]) -> None:
    cells = [(row, row.cells[at]) for row in rows for at in columns]
    if any("," in cell for _, cell in cells):
        for row, cell in cells:
            if re.fullmatch(r"\d+\.\d{3}", cell):
                raise UserError(
                    f"{table.where(row)} has {cell}, though other corners have a decimal comma. "
                    "Write the numbers with no mark between thousands."
                )


def _numbers_in(
    row: Row, layout: tuple[str, list[int]], sizes: list[int]
) -> tuple[Corners, tuple[float, float]]:
    """The box's corners, and the photo's stated width and height or zeros."""
    corners = _corners(layout[0], [_number(row.cells[at]) for at in layout[1]])
    width, height = [_number(row.cells[at] or "0") for at in sizes] or (0, 0)
    return corners, (width, height)


def _with_units(boxes: list[Box]) -> list[Box]:
    # Beside corners, `width` and `height` may be the box's own.
    if all(map(_states_own_size, boxes)) and any(max(box.corners[:2]) > 1 for box in boxes):
        boxes = [box._replace(stated_size=None) for box in boxes]
    in_shares = are_shares(box.corners for box in boxes)
    return [box._replace(in_shares=box.in_shares or in_shares) for box in boxes]


def _newest_annotations(table: Table, rows: list[Row]) -> list[Row]:
    """Label Studio gives a row for each annotator, and one with no id for an unfinished task."""
    if "annotation_id" not in table.header.cells:
        return rows
    at, path = table.header.cells.index("annotation_id"), table.columns["path"]
    done = [row for row in rows if row.cells[at] or row.cells[table.columns["label"]]]
    by_age = sorted(done, key=lambda row: (len(row.cells[at]), row.cells[at]))
    newest = {row.cells[path]: row.cells[at] for row in by_age}
    kept = [row for row in done if row.cells[at] == newest[row.cells[path]]]
    if others := len(rows) - len(kept):
        _log.info("Leaving out %s with no annotation or an older one.", counted(others, "row"))
    return kept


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
