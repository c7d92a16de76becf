"""A CSV or TSV of paths and labels, with optional split, group and box columns."""

from dataclasses import replace
from pathlib import Path

from pipelines.errors import UserError
from pipelines.portable import relative_path
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations, source_from_boxes
from pipelines.sources.boxes.tables import add_boxes, holds_boxes
from pipelines.sources.choosing import source_from_chosen_files
from pipelines.sources.headings import example_in, open_rows
from pipelines.sources.locating import image_root, locate
from pipelines.sources.rows import Row, Table
from pipelines.sources.source import Source


def open_table(file: Path, settings: DataSettings) -> Source:
    table, rows = open_rows(file, settings)
    if not rows:
        raise UserError(f"{file} has no rows below its header. Add one row for each image.")
    headings = {column: table.header.cells[at] for column, at in table.columns.items()}
    return replace(_source(table, rows, settings), headings=headings)


def _source(table: Table, rows: list[Row], settings: DataSettings) -> Source:
    file = table.file
    if settings.rules.boxes and holds_boxes(table, rows):
        found = Annotations(image_root(file.parent, settings))
        add_boxes(found, table, rows, settings)
        return source_from_boxes(file, found, settings)
    examples = [example_in(table, row) for row in rows]
    for row, example in zip(rows, examples, strict=True):
        if str(example.label).startswith('{"choices"') and settings.rules.input_checks:
            raise UserError(f"{table.where(row)} has several classes, {example.label}. Keep one.")
    root = image_root(file.parent, settings)
    files = locate(file, root, examples)
    if len(set(files)) > len({example.source for example in examples}):
        # The table's names are not enough to tell its images apart.
        paths = (relative_path(path, root) for path in files)
        examples = [e._replace(source=path) for e, path in zip(examples, paths, strict=True)]
    return source_from_chosen_files(
        file.stem, str(file), examples, lambda row: files[row].read_bytes(), settings
    )
