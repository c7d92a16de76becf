"""What a table's headings mean, and the example that each row gives."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.rows import Columns, Row, Table, read_table
from pipelines.sources.source import SPLIT_WORDS
from pipelines.wording import some

HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid"),
}
"""What each column may be called, best first, ignoring case, punctuation and a plural s."""

EXPORTED_HEADINGS = {
    "path": (
        *("imagefilename", "imagename", "imgpath", "imgname", "img", "fname", "photo"),
        *("imageurl", "imageid", "imgid", "idcode", "id"),
    ),
    "label": (
        *("choice", "labelname", "categoryname", "target", "classid", "labelid", "categoryid"),
        *("breed", "species", "diagnosis", "dx"),
    ),
}
"""What Kaggle, Label Studio and other tools call them. These come after the plain names."""

_LIKE_A_GROUP = re.compile(
    r"(patient|subject|person|participant|lesion|study|case|video|clip|sequence|track|session"
    r"|specimen|slide|burst|group)(id|name|number|no)?"
)
_LIKE_A_SPLIT = re.compile(r"k?fold|partition|usage|phase|dataset|.*split.*|i?s?(train|test|valid)")
_log = logging.getLogger(__name__)


def open_rows(file: Path, settings: DataSettings) -> tuple[Table, list[Row]]:
    table = read_table(file, lambda header: _columns_of(header, settings))
    _check_header(table, settings)
    return table, list(table.rows(check=settings.rules.input_checks))


def example_in(table: Table, row: Row, without: Sequence[int] = ()) -> Example:
    where = table.where(row)
    cells = {column: row.cells[at] for column, at in table.columns.items()}
    for column in ("path", "label"):
        if not cells[column] or re.search(r"[\x00-\x1f]", cells[column]):
            found = f"the {column} {cells[column][:80]!r}" if cells[column] else f"no {column}"
            raise UserError(f"{where} has {found}. Mend the row or remove it.")
    word = cells.get("split", "").lower()
    if word and word not in SPLIT_WORDS:
        raise UserError(
            f"{where} has the split {cells['split']!r}. Use train, val or test, or leave it empty."
        )
    others = {
        heading: row.cells[at]
        for at, heading in enumerate(table.header.cells)
        if heading and at not in (*table.columns.values(), *without)
    }
    return Example(
        cells["path"].replace("\\", "/"),
        " ".join(cells["label"].split()),  # No-break and double spaces look like plain ones.
        SPLIT_WORDS.get(word, ""),
        cells.get("group", ""),
        columns=others or None,
    )


def _columns_of(header: list[str], settings: DataSettings) -> Columns:
    names = [plain(cell) for cell in header]
    flags = _flags(settings)
    columns: Columns = {}
    for column, heading in flags.items():
        if heading in header or (plain(heading) and plain(heading) in names):
            columns[column] = (
                header.index(heading) if heading in header else names.index(plain(heading))
            )
    for headings in (HEADINGS, EXPORTED_HEADINGS):
        for column in (column for column in headings if column not in flags):
            for heading in map(plain, headings[column]):
                # One column may be the path and the group, as an id is.
                taken = [
                    at for other, at in columns.items() if (other, column) != ("group", "path")
                ]
                if heading in names and names.index(heading) not in taken:
                    columns.setdefault(column, names.index(heading))
    if settings.group_pattern is not None and "group" not in flags:
        columns.pop("group", None)
    return columns


def _check_header(table: Table, settings: DataSettings) -> None:
    header, flags = table.header.cells, _flags(settings)
    if not any(header):
        raise UserError(f"{table.file} is empty. Give it a header and one row for each image.")
    found = f"Its columns are {some(filter(None, header), 20)}."
    for column, heading in flags.items():
        if column not in table.columns:
            raise UserError(
                f"{table.file} has no column {heading!r} for --{column}-column. {found}"
            )
    if missing := [column for column in ("path", "label") if column not in table.columns]:
        raise UserError(
            f"{table.file} has no {' column and no '.join(missing)} column. {found} Choose with "
            f"{' and '.join(f'--{column}-column' for column in missing)}, or write "
            f"{' and '.join(missing)} in the header row."
        )
    for column, at in table.columns.items():
        spell = str if column in flags else plain
        if [*map(spell, header)].count(spell(header[at])) > 1:
            raise UserError(f"{table.file} has two {column} columns. Keep one.")
    _note_choices(table, settings)


def _note_choices(table: Table, settings: DataSettings) -> None:
    header, columns = table.header.cells, table.columns
    for column, headings in EXPORTED_HEADINGS.items():
        if column not in _flags(settings) and plain(header[columns[column]]) in map(
            plain, headings
        ):
            _log.info("Taking column %r as the %s.", header[columns[column]], column)
    others = [name for at, name in enumerate(header) if at not in columns.values()]
    like_groups = [name for name in others if _LIKE_A_GROUP.fullmatch(plain(name))]
    if like_groups and "group" not in columns and settings.group_pattern is None:
        _log.warning("To keep each %s in one split, pass it as --group-column.", some(like_groups))
    like_splits = [name for name in others if _LIKE_A_SPLIT.fullmatch(plain(name))]
    if like_splits and "split" not in columns:
        _log.warning("To split by column %s, name it split.", some(like_splits))


def _flags(settings: DataSettings) -> dict[str, str]:
    given = {column: getattr(settings, f"{column}_column") for column in ("path", "label", "group")}
    return {column: heading for column, heading in given.items() if heading is not None}


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower()).rstrip("s")
