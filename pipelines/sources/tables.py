"""A CSV or TSV of paths and labels, with optional split and group columns."""

import csv
import io
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.photos import source_from_files
from pipelines.sources.source import SPLIT_WORDS, Source
from pipelines.wording import some

HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid"),
}
"""What each column may be called, best first, ignoring case, punctuation and a plural s."""

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_log = logging.getLogger(__name__)


def open_table(table: Path, settings: DataSettings) -> Source:
    examples = list(_examples(table))
    if not examples:
        raise UserError(f"{table} has no rows below its header. Add one row for each image.")
    files = [_locate(table.parent, example.source) for example in examples]
    if not any(file.is_file() for file in files):
        raise UserError(
            f"None of the files in {table} exist; the first would be {files[0]}. Paths must be "
            "absolute or start from the table's folder."
        )
    return source_from_files(
        table.stem, str(table), examples, lambda row: files[row].read_bytes(), settings
    )


def _examples(table: Path) -> Iterator[Example]:
    try:
        text = table.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{table} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    header, rows = _find_header(table, text)
    columns = _columns(header)
    # One of them may be a split or a patient's number, which the user expects to be kept to.
    if unused := [name for at, name in enumerate(header) if name and at not in columns.values()]:
        _log.info(
            "Passing over column %s: only path, label, split and group are read.", some(unused)
        )
    for line, row in rows:
        where = f"Line {line} of {table}"
        if row == header or not any(row):
            continue
        if any(row[len(header) :]):
            raise UserError(
                f"{where} has more cells than the header. Put quotes around a path or label "
                "that contains the separator."
            )
        cells = {column: row[at] if at < len(row) else "" for column, at in columns.items()}
        for column in ("path", "label"):
            if not cells[column] or re.search(r"[\x00-\x1f]", cells[column]):
                found = f"the {column} {cells[column][:80]!r}" if cells[column] else f"no {column}"
                raise UserError(f"{where} has {found}. Mend the row or remove it.")
        word = cells.get("split", "").lower()
        if word and word not in SPLIT_WORDS:
            raise UserError(
                f"{where} has the split {cells['split']!r}. Use train, val or test, or leave it "
                "empty."
            )
        path = cells["path"].replace("\\", "/")
        label = " ".join(cells["label"].split())  # No-break and double spaces look like plain ones.
        yield Example(path, label, SPLIT_WORDS.get(word, ""), cells.get("group", ""))


def _find_header(table: Path, text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The first row that names a path and a label column, and the numbered rows below it."""
    for delimiter in _DELIMITERS:
        rows = _rows(table, text, delimiter)
        for _, row in itertools.islice(rows, _HEADER_WITHIN_ROWS):
            if {"path", "label"} <= _columns(row).keys():
                for column, at in _columns(row).items():
                    if [*map(_plain, row)].count(_plain(row[at])) > 1:
                        raise UserError(f"{table} has two {column} columns. Keep one.")
                return row, rows
    first = text.strip().partition("\n")[0][:80]
    raise UserError(
        f"{table} has no header row with a path and a label column; it starts with {first!r}. "
        "Name the columns path and label, and optionally split and group."
    )


def _rows(table: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"Cannot read line {line} of {table}: {error}. Check its quotes."
        ) from error


def _columns(row: list[str]) -> dict[str, int]:
    cells = [_plain(cell) for cell in row]
    columns: dict[str, int] = {}
    for column, headings in HEADINGS.items():
        for heading in map(_plain, headings):
            if heading in cells:
                columns.setdefault(column, cells.index(heading))
    return columns


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower()).rstrip("s")


def _locate(folder: Path, name: str) -> Path:
    """The file, whichever way its system stores accents."""
    if name.isascii():
        return folder / name
    spellings = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    return next((folder / s for s in spellings if (folder / s).exists()), folder / name)
