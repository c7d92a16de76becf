"""Parquet tables, which may hold the images themselves as Hugging Face's do."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.settings import DataSettings
from pipelines.sources.choosing import source_from_chosen_files
from pipelines.sources.columns import plain
from pipelines.sources.own_splits import file_splits
from pipelines.sources.source import Source
from pipelines.sources.spool import Spool
from pipelines.sources.tables.formats import table_of
from pipelines.sources.tables.headings import checked_rows, labelled_examples, require_columns
from pipelines.sources.tables.label_cells import refuse_several_labels
from pipelines.sources.tables.rows import Table
from scaleproof.errors import UserError
from scaleproof.progress import track
from scaleproof.wording import counted, first_line, some

_ROWS_AT_ONCE = 64
_log = logging.getLogger(__name__)


def holds_images(file: Path) -> bool:
    """Whether it holds images' bytes, and not only their paths."""
    with _opened(file) as parquet:
        columns = _image_columns(parquet.schema_arrow)
        first = next(parquet.iter_batches(1, columns=columns), None) if columns else None
        return bool(first and any(_image(cell)[0] for cell in first.to_pylist()[0].values()))


def read_parquet(file: Path) -> Table:
    """A table of paths."""
    with _opened(file) as parquet:
        images = _image_columns(parquet.schema_arrow)
        paths = (row | {name: _image(row[name])[1] for name in images} for row in _records(parquet))
        return table_of(file, enumerate(paths, 1))


def open_parquet(path: Path, files: list[Path], settings: DataSettings) -> Source:
    """The images in `files`, which are `path` itself or the shards below it."""
    root = path if path.is_dir() else path.parent
    names = [file.relative_to(root).as_posix() for file in files]
    splits = file_splits(names, settings)
    if any(splits) and (others := [n for n, s in zip(names, splits, strict=True) if not s]):
        _log.warning("Passing over %s: not train, validation or test.", some(others))
    shards = [each for each in zip(files, names, splits, strict=True) if each[2] or not any(splits)]
    tops = {(name.rpartition("/")[0].partition("/")[0], split) for _, name, split in shards}
    if len(tops) > len({split for _, split in tops}):
        folders = some(sorted({top for top, _ in tops}))
        raise UserError(f"{path} holds several data sets, in {folders}. Give --data one of them.")
    spool, examples, places = Spool(), [], []
    for file, name, split in shards:
        first = len(spool)
        table, rows = checked_rows(*_spooled(file, name, spool, settings))
        require_columns(table, "label")
        labelled = [row for row in rows if row.cells[table.columns["label"]]]
        if count := len(rows) - len(labelled):
            _log.info("Passing over %s without labels in %s.", counted(count, "image"), name)
        places += [first + row.line - 1 for row in labelled]
        found = labelled_examples(table, labelled, settings)
        examples += [example._replace(split=example.split or split) for example in found]
    if not examples:
        raise UserError(f"No image in {path} has a label. Give a split that has them.")
    refuse_several_labels(examples, places, table.headings["label"], settings)
    title = path.name if path.is_dir() else path.stem
    source = source_from_chosen_files(
        title, str(path), examples, lambda row: spool[places[row]], settings
    )
    return replace(source, headings=table.headings)


def _spooled(
    file: Path, name: str, spool: Spool, settings: DataSettings
) -> tuple[Table, DataSettings]:
    """Copy the images to `spool`. The table names them, and the settings name its columns."""
    with _opened(file) as parquet:
        images, classes = _image_columns(parquet.schema_arrow), _class_names(parquet.schema_arrow)
        column = settings.path_column or next((c for c in images if plain(c) == "image"), images[0])
        if column not in images:
            raise UserError(f"{file} has no images in {column!r}. Choose from {some(images)}.")
        records, paths = [], []
        with track(f"Reading {name}", parquet.metadata.num_rows) as advance:
            for record in _records(parquet):
                data, path = _image(record[column])
                spool.extend([data])
                paths.append(path)
                records.append({key: cell for key, cell in record.items() if key not in images})
                advance(1)
    are_distinct = all(paths) and len({*paths}) == len(paths)
    for number, (record, path) in enumerate(zip(records, paths, strict=True)):
        record[column] = f"{name}/{path if are_distinct else f'{number}-{path}'.rstrip('-')}"
    table = table_of(file, enumerate(records, 1))
    label = settings.label_column
    if label is None and len(classes) == 1 and "label" not in map(plain, table.header.cells):
        [label] = classes
    return table, replace(settings, path_column=column, label_column=label)


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with file.open("rb") as stream:  # pyarrow would take some paths for addresses
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"Cannot read {file} as Parquet: {first_line(error)} Copy or download it again; in a "
            "Git clone, run `git lfs pull`."
        ) from error


def _records(parquet: pq.ParquetFile) -> Iterator[dict[str, Any]]:
    """The rows, with names for numbered classes. Hugging Face's -1 means that there is no label."""
    classes = _class_names(parquet.schema_arrow)

    def named(cell: Any, names: dict[int, str]) -> Any:
        if isinstance(cell, list):
            return [named(item, names) for item in cell]
        return None if cell == -1 else names.get(cell, cell)

    for batch in parquet.iter_batches(_ROWS_AT_ONCE):
        for record in batch.to_pylist():
            yield record | {key: named(record[key], names) for key, names in classes.items()}


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """For each ClassLabel feature, or list of them, in the metadata that `datasets` writes."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    classes = {}
    for column, feature in (stored.get("info", {}).get("features") or {}).items():
        match feature:
            case {"names": names} | {"feature": {"names": names}} | [{"names": names}] if (
                names and column in schema.names
            ):
                classes[column] = dict(enumerate(names))
    return classes


def _image_columns(schema: pa.Schema) -> list[str]:
    return [
        field.name
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]


def _image(cell: dict[str, Any] | bytes | None) -> tuple[bytes, str]:
    """The encoded image and its file's name, either of which may be empty."""
    if isinstance(cell, dict):
        return cell["bytes"] or b"", cell.get("path") or ""
    return cell or b"", ""
