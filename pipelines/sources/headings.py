"""What a table's headings mean."""

import logging
import re

from pipelines.errors import UserError
from pipelines.settings import DataSettings
from pipelines.sources.rows import Columns, Table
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


def columns_of(header: list[str], settings: DataSettings) -> Columns:
    plain = [_plain(cell) for cell in header]
    flags = _flags(settings)
    columns: Columns = {}
    for column, heading in flags.items():
        if heading in header or (_plain(heading) and _plain(heading) in plain):
            columns[column] = (
                header.index(heading) if heading in header else plain.index(_plain(heading))
            )
    for headings in (HEADINGS,) if settings.verbatim else (HEADINGS, EXPORTED_HEADINGS):
        for column in (column for column in headings if column not in flags):
            for heading in map(_plain, headings[column]):
                # One column may be the path and the group, as an id is.
                taken = [
                    at for other, at in columns.items() if (other, column) != ("group", "path")
                ]
                if heading in plain and plain.index(heading) not in taken:
                    columns.setdefault(column, plain.index(heading))
    if settings.group_pattern is not None and "group" not in flags:
        columns.pop("group", None)
    return columns


def check_header(table: Table, settings: DataSettings) -> None:
    header, flags = table.header.cells, _flags(settings)
    found = f"Its columns are {some(filter(None, header), 20)}." if any(header) else "It is empty."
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
        spell = str if column in flags else _plain
        if [*map(spell, header)].count(spell(header[at])) > 1:
            raise UserError(f"{table.file} has two {column} columns. Keep one.")
    _note_choices(table, settings)


def _note_choices(table: Table, settings: DataSettings) -> None:
    header, columns = table.header.cells, table.columns
    for column, headings in EXPORTED_HEADINGS.items():
        if column not in _flags(settings) and _plain(header[columns[column]]) in map(
            _plain, headings
        ):
            _log.info("Taking column %r as the %s.", header[columns[column]], column)
    others = [name for at, name in enumerate(header) if at not in columns.values()]
    like_groups = [name for name in others if _LIKE_A_GROUP.fullmatch(_plain(name))]
    if like_groups and "group" not in columns and settings.group_pattern is None:
        _log.warning("To keep each %s in one split, pass it as --group-column.", some(like_groups))
    like_splits = [name for name in others if _LIKE_A_SPLIT.fullmatch(_plain(name))]
    if like_splits and "split" not in columns:
        _log.warning("To split by column %s, name it split.", some(like_splits))


def _flags(settings: DataSettings) -> dict[str, str]:
    given = {column: getattr(settings, f"{column}_column") for column in ("path", "label", "group")}
    return {column: heading for column, heading in given.items() if heading is not None}


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower()).rstrip("s")
