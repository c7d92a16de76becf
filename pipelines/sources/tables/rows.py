"""A CSV or TSV as a header and numbered rows, with checks for rows that parsing would lose."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from scaleproof.errors import UserError
from scaleproof.listing import is_image

Columns = dict[str, int]
"""The position of each column that has a meaning, such as `path`."""

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50


class Row(NamedTuple):
    line: int
    cells: list[str]
    breaks: list[int]
    """The number of line breaks in each cell."""
    lines: list[list[str]]
    """If a quoted cell spans several lines: the cells that each would have without quotes."""


@dataclass(frozen=True)
class Table:
    file: Path
    header: Row
    columns: Columns
    above: list[Row]
    below: Iterator[Row]

    def rows(self, *, check: bool) -> Iterator[Row]:
        """The filled rows below the header, each as wide as the header."""
        header, width = self.header.cells, len(self.header.cells)
        if check:
            self._check_top()
        for row in self.below:
            if row.cells == header or not any(row.cells):
                continue
            if check:
                self._check_quotes(row)
            if any(row.cells[width:]):
                raise UserError(
                    f"{self.where(row)} has more cells than the header. Put quotes around a path "
                    "or label that contains the separator."
                )
            yield row._replace(cells=(row.cells + [""] * width)[:width])

    @property
    def headings(self) -> dict[str, str]:
        return {column: self.header.cells[at] for column, at in self.columns.items()}

    def where(self, row: Row) -> str:
        unit = "Row" if self.file.suffix.lower() in (".parquet", ".json") else "Line"
        return f"{unit} {row.line} of {self.file}"

    def _check_top(self) -> None:
        for row in self.above:
            if any(
                len(cells) > 1 and is_image(self._path(cells)) for cells in (row.cells, *row.lines)
            ):
                raise UserError(
                    f"{self.where(row)} names an image above the header, which is on line "
                    f"{self.header.line}. Move the header to the top."
                )
        self._check_quotes(self.header)

    def _check_quotes(self, row: Row) -> None:
        """Two stray quotes merge the rows between them into one valid cell. Detect that."""
        if not row.lines:
            return
        own = sum(row.breaks[: self.columns["path"]])
        quoted = next(at for at, breaks in enumerate(row.breaks) if breaks)
        needed = max(self.columns["path"], self.columns.get("label", 1), quoted)
        for number, cells in enumerate(row.lines):
            is_row = len(cells) > 1 and is_image(self._path(cells))
            if not is_image(
                self._path(row.cells)
            ):  # For ids without an extension, count the cells.
                is_row |= len(cells) > needed
            if is_row and number != own:
                raise UserError(
                    f'{self.where(row)} opens a quote (") that runs on into the next row. Remove '
                    'the quote, or write it twice within a quoted cell, as in "5"" nail".'
                )

    def _path(self, cells: list[str]) -> str:
        return "".join(cells[self.columns["path"] :][:1])


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        fix = "'CSV UTF-8'" if file.suffix.lower() == ".csv" else "UTF-8"
        raise UserError(f"{file} is not UTF-8 text. Save it as {fix}.") from error


def read_table(file: Path, columns_of: Callable[[list[str]], Columns]) -> Table:
    """The header is the first row with a path and a label column, or else the most like one."""
    lines = io.StringIO(read_text(file)).readlines()
    near = [Table(file, Row(1, [], [], []), {}, [], iter(()))]
    for delimiter in _DELIMITERS:
        above: list[Row] = []
        for row in itertools.islice(_rows(file, lines, delimiter), _HEADER_WITHIN_ROWS):
            below = itertools.islice(_rows(file, lines, delimiter), len(above) + 1, None)
            near.append(Table(file, row, columns_of(row.cells), above, below))
            if {"path", "label"} <= near[-1].columns.keys():
                return near[-1]
            above = [*above, row]
    return max(near, key=_header_score)


def _header_score(table: Table) -> tuple[bool, int]:
    """A title may be one word such as `Photos`, but a header has more cells."""
    return "path" in table.columns, len(table.columns) + sum(map(bool, table.header.cells))


def _rows(file: Path, lines: list[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            spanned = lines[done : reader.line_num] if reader.line_num > done + 1 else []
            unquoted = [[c.strip(' "\t\n') for c in line.split(delimiter)] for line in spanned]
            breaks = [cell.count("\n") for cell in cells]
            yield Row(done + 1, [cell.strip() for cell in cells], breaks, unquoted)
            done = reader.line_num
    except csv.Error as error:
        raise UserError(
            f"Cannot read line {done + 1} of {file}: {error}. Check its quotes."
        ) from error
