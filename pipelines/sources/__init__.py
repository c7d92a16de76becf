"""Where images come from. Opening a source checks all of it; only `tfds:` needs TensorFlow."""

import os
from pathlib import Path

from pipelines.settings import NONE, DataSettings
from pipelines.sources.boxes import read_boxes
from pipelines.sources.boxes.source import source_from_boxes
from pipelines.sources.flags import FILE_FLAGS, FOLD_FLAGS, TABLE_FLAGS, refuse_flags
from pipelines.sources.folders import data_files, in_class_folders, open_folder
from pipelines.sources.idx import holds_idx, open_idx
from pipelines.sources.npz import open_npz
from pipelines.sources.sample import open_sample
from pipelines.sources.source import Source
from pipelines.sources.tables.formats import lists_photos
from pipelines.sources.tables.label_files import find_label_files
from pipelines.sources.tables.opening import TABLE_SUFFIXES, open_table
from pipelines.sources.tables.with_folder import open_with_tables
from scaleproof.errors import UserError
from scaleproof.listing import is_image

__all__ = ["Source", "open_source"]

_ILLUSTRATIONS = 10
"""The most image files that a folder of Parquet shards may hold, as for its README."""

_KINDS = (
    "--data takes tfds:NAME, an .npz file, a folder of IDX files, a folder of class folders, a "
    "table of images and labels (.csv, .tsv, .jsonl or .parquet), or boxes from COCO, YOLO, "
    "Pascal VOC, CVAT or Label Studio."
)


def open_source(settings: DataSettings) -> Source:
    """Open what `--data` names, or raise a `UserError` that says what is wrong with it."""
    if settings.group_column not in (None, NONE) and settings.group_pattern is not None:
        raise UserError("--group-column and --group-pattern both set the groups. Give one.")
    if settings.data is None:
        return open_sample(settings)
    if settings.data.startswith("tfds:"):
        from pipelines.sources.tfds import open_tfds

        refuse_flags(settings, *FILE_FLAGS)
        return open_tfds(settings.data.removeprefix("tfds:"), settings)
    if not settings.data:
        raise UserError(f"--data is empty. {_KINDS}")
    # Links are not followed: a table's paths are relative to where the user sees it.
    path = Path(os.path.abspath(os.path.expanduser(settings.data)))  # noqa: PTH100, PTH111
    try:
        return _open_path(path, settings)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def _open_path(path: Path, settings: DataSettings) -> Source:
    if not path.exists():
        raise UserError(f"{path} does not exist. {_KINDS}")
    if path.is_dir() and holds_idx(path):
        return open_idx(path, settings)
    if path.suffix.lower() == ".json" and path.is_file() and lists_photos(path):
        return open_table(path, settings)
    if settings.rules.boxes and (boxes := read_boxes(path, settings)):
        return source_from_boxes(path, boxes, settings)
    if path.is_dir():
        return _open_folder(path, settings)
    if path.suffix.lower() == ".npz":
        return open_npz(path, settings)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _with_images_inside(path, [path], settings) or open_table(path, settings)
    raise UserError(f"{path} is not a kind of file that can be read. {_KINDS}")


def _open_folder(root: Path, settings: DataSettings) -> Source:
    if settings.rules.label_files:
        files = data_files(root)
        shards = [root / file for file in files if file.lower().endswith(".parquet")]
        are_few = sum(map(is_image, files)) <= _ILLUSTRATIONS
        if are_few and (source := _with_images_inside(root, shards, settings)):
            return source
        if tables := find_label_files(root, files, settings):
            return open_with_tables(root, files, tables, settings)
    refuse_flags(settings, *TABLE_FLAGS, *FOLD_FLAGS, "image_root")
    return open_folder(root, in_class_folders(root, settings), settings)


def _with_images_inside(path: Path, files: list[Path], settings: DataSettings) -> Source | None:
    if not any(file.suffix.lower() == ".parquet" for file in files):
        return None
    from pipelines.sources.tables.parquet import (  # pyarrow is slow to import
        holds_images,
        open_parquet,
    )

    shards = list(filter(holds_images, files))
    return open_parquet(path, shards, settings) if shards else None
