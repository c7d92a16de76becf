"""A table of paths and labels, with optional split, group and box columns."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipelines.examples import Example
from pipelines.portable import relative_path
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations
from pipelines.sources.boxes.source import source_from_boxes
from pipelines.sources.boxes.tables import add_boxes, holds_boxes
from pipelines.sources.choosing import source_from_chosen_files
from pipelines.sources.columns import plain, words
from pipelines.sources.locating import image_root, locate
from pipelines.sources.own_splits import split_mentioned
from pipelines.sources.source import Source
from pipelines.sources.tables.formats import head_of, read_json
from pipelines.sources.tables.headings import (
    checked_rows,
    labelled_examples,
    read_csv,
    require_columns,
)
from pipelines.sources.tables.label_cells import refuse_several_labels
from pipelines.sources.tables.rows import Row, Table
from scaleproof.errors import UserError
from scaleproof.wording import some

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet")
_Part = tuple[Table, list[Row], str]
"""A table, its rows, and the split that its name gives."""

_log = logging.getLogger(__name__)


def open_table(file: Path, settings: DataSettings) -> Source:
    table, rows = read_rows(file, settings)
    require_columns(table, "label")
    if not rows:
        raise UserError(f"{file} has no rows below its header. Add one row for each image.")
    others = _other_splits(table, settings)
    parts = [(table, rows, "train" if others else ""), *others]
    return replace(_source(parts, settings), headings=table.headings)


def read_rows(file: Path, settings: DataSettings, one_hot: bool = True) -> tuple[Table, list[Row]]:
    """In the format that the suffix names. The table has paths, but perhaps no labels."""
    if file.suffix.lower() in (".jsonl", ".json", ".ndjson", ".manifest"):
        return checked_rows(read_json(file), settings, one_hot)
    if file.suffix.lower() == ".parquet":
        from pipelines.sources.tables.parquet import read_parquet

        return checked_rows(read_parquet(file), settings, one_hot)
    return checked_rows(read_csv(file, settings), settings, one_hot)


def _source(parts: list[_Part], settings: DataSettings) -> Source:
    first, first_rows, _ = parts[0]
    file, root = first.file, image_root(first.file.parent, settings)
    if settings.rules.boxes and holds_boxes(first, first_rows, settings):
        found = Annotations(root)
        for table, rows, split in parts:
            add_boxes(found, table, rows, settings, split)
        return source_from_boxes(file, found, settings)
    examples, files = [], []
    for table, rows, split in parts:
        own = [e._replace(split=e.split or split) for e in labelled_examples(table, rows, settings)]
        examples += own
        files += locate(table.file, root, own)
    refuse_several_labels(examples, files, first.headings["label"], settings)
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


def _other_splits(train: Table, settings: DataSettings) -> list[_Part]:
    """For `train.csv`, any labelled `val.csv` and `test.csv` beside it."""
    file, parts = train.file, []
    is_chosen = settings.split_column or settings.test_fold or "split" in train.columns
    if is_chosen or not settings.rules.named_splits or split_mentioned(file.stem) != "train":
        return []
    for other in sorted(file.parent.glob(f"[!.]*{file.suffix}")):
        split = split_mentioned(other.stem)
        # So train_1.csv goes with val_1.csv and test.csv, but not val_2.csv or test_output.csv.
        extra = {word for word in words(other.stem) if not split_mentioned(word)}
        if split in ("", "train") or not extra <= {*words(file.stem)}:
            continue
        try:
            table, rows = read_rows(other, settings)
        except UserError:
            if plain(train.headings["label"]) in plain(head_of(other).partition("\n")[0]):
                raise
            continue
        # Kaggle's test.csv has no labels, or one placeholder.
        at = table.columns.get("label")
        if at is not None and len({row.cells[at] for row in rows}) > 1:
            parts.append((table, rows, split))
    if parts:
        names = some(table.file.name for table, _, _ in parts)
        _log.info("Reading %s too. To use %s alone, give --split-column none.", names, file.name)
    return parts
