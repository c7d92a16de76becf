"""A table of paths and labels, with optional split, group and box columns."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.portable import relative_path
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations
from pipelines.sources.boxes.source import source_from_boxes
from pipelines.sources.boxes.tables import add_boxes, holds_boxes
from pipelines.sources.choosing import source_from_chosen_files
from pipelines.sources.locating import image_root, locate
from pipelines.sources.own_splits import split_mentioned
from pipelines.sources.source import Source
from pipelines.sources.tables.formats import read_json
from pipelines.sources.tables.headings import (
    checked_rows,
    labelled_examples,
    read_csv,
    require_columns,
)
from pipelines.sources.tables.label_cells import refuse_several_labels
from pipelines.sources.tables.rows import Row, Table
from pipelines.wording import some

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet")
_log = logging.getLogger(__name__)


def open_table(file: Path, settings: DataSettings) -> Source:
    table, rows = read_rows(file, settings)
    require_columns(table, "label")
    if not rows:
        raise UserError(f"{file} has no rows below its header. Add one row for each image.")
    _note_other_splits(file)
    return replace(_source(table, rows, settings), headings=table.headings)


def read_rows(file: Path, settings: DataSettings, one_hot: bool = True) -> tuple[Table, list[Row]]:
    """In the format that the suffix names. The table has paths, but perhaps no labels."""
    if file.suffix.lower() in (".jsonl", ".json"):
        return checked_rows(read_json(file), settings, one_hot)
    if file.suffix.lower() == ".parquet":
        from pipelines.sources.tables.parquet import read_parquet

        return checked_rows(read_parquet(file), settings, one_hot)
    return checked_rows(read_csv(file, settings), settings, one_hot)


def _source(table: Table, rows: list[Row], settings: DataSettings) -> Source:
    file, root = table.file, image_root(table.file.parent, settings)
    if settings.rules.boxes and holds_boxes(table, rows, settings):
        found = Annotations(root)
        add_boxes(found, table, rows, settings)
        return source_from_boxes(file, found, settings)
    examples = labelled_examples(table, rows, settings)
    files = locate(file, root, examples)
    refuse_several_labels(examples, files, table.headings["label"], settings)
    if len(set(files)) > len({example.source for example in examples}) or (
        settings.rules.named_splits and _lie_in_split_folders(files, examples)
    ):
        # The table's names are not enough to tell its images, or their splits, apart.
        paths = (relative_path(path, root) for path in files)
        examples = [e._replace(source=path) for e, path in zip(examples, paths, strict=True)]
    return source_from_chosen_files(
        file.stem, str(file), examples, lambda row: files[row].read_bytes(), settings
    )


def _lie_in_split_folders(files: Sequence[Path], examples: Sequence[Example]) -> bool:
    if any(example.split or "/" in example.source for example in examples):
        return False
    return len({split_mentioned(str(folder)) for folder in {file.parent for file in files}}) > 1


def _note_other_splits(file: Path) -> None:
    if split_mentioned(file.stem) == "train":
        others = sorted(each for each in file.parent.iterdir() if each.suffix == file.suffix)
        if held := [
            each.name for each in others if split_mentioned(each.stem) not in ("", "train")
        ]:
            _log.info(
                "Reading %s alone. For %s too, give --data their folder.", file.name, some(held)
            )
