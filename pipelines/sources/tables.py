"""A CSV or TSV of paths and labels, with optional split and group columns."""

import os
import re
from pathlib import Path

from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.choosing import source_from_chosen_files
from pipelines.sources.headings import check_header, columns_of
from pipelines.sources.locating import image_root, locate
from pipelines.sources.rows import Row, Table, read_table
from pipelines.sources.source import SPLIT_WORDS, Source


def open_table(file: Path, settings: DataSettings) -> Source:
    table = read_table(file, lambda header: columns_of(header, settings))
    check_header(table, settings)
    examples = [_example(table, row, settings) for row in table.rows(check=not settings.verbatim)]
    if not examples:
        raise UserError(f"{file} has no rows below its header. Add one row for each image.")
    root = image_root(file.parent, settings)
    files = locate(file, root, examples, search=not settings.verbatim)
    if len(set(files)) > len({example.source for example in examples}):
        # The table's names are not enough to tell its images apart.
        paths = (Path(os.path.relpath(path, root)).as_posix() for path in files)
        examples = [e._replace(source=path) for e, path in zip(examples, paths, strict=True)]
    return source_from_chosen_files(
        file.stem, str(file), examples, lambda row: files[row].read_bytes(), settings
    )


def _example(table: Table, row: Row, settings: DataSettings) -> Example:
    where = table.where(row)
    cells = {column: row.cells[at] for column, at in table.columns.items()}
    for column in ("path", "label"):
        if not cells[column] or re.search(r"[\x00-\x1f]", cells[column]):
            found = f"the {column} {cells[column][:80]!r}" if cells[column] else f"no {column}"
            raise UserError(f"{where} has {found}. Mend the row or remove it.")
    if cells["label"].startswith('{"choices"') and not settings.verbatim:
        raise UserError(f"{where} has several classes, {cells['label'][:80]}. Keep one.")
    word = cells.get("split", "").lower()
    if word and word not in SPLIT_WORDS:
        raise UserError(
            f"{where} has the split {cells['split']!r}. Use train, val or test, or leave it empty."
        )
    others = {
        heading: row.cells[at]
        for at, heading in enumerate(table.header.cells)
        if heading and at not in table.columns.values()
    }
    return Example(
        cells["path"].replace("\\", "/"),
        " ".join(cells["label"].split()),  # No-break and double spaces look like plain ones.
        SPLIT_WORDS.get(word, ""),
        cells.get("group", ""),
        columns=others or None,
    )
