"""Where images come from. Opening a source checks all of it; only `tfds:` needs TensorFlow."""

import os
from pathlib import Path

from pipelines.errors import UserError
from pipelines.settings import DataSettings
from pipelines.sources.boxes import read_boxes
from pipelines.sources.boxes.annotations import source_from_boxes
from pipelines.sources.choosing import with_chosen_classes
from pipelines.sources.flags import TABLE_FLAGS, refuse_flags
from pipelines.sources.folders import open_folder
from pipelines.sources.idx import holds_idx, open_idx
from pipelines.sources.npz import open_npz
from pipelines.sources.sample import open_sample
from pipelines.sources.source import Source
from pipelines.sources.tables import open_table

__all__ = ["Source", "open_source"]

_KINDS = (
    "--data takes tfds:NAME, an .npz file, a folder of IDX files, a folder of class folders, a "
    ".csv or .tsv file of paths and labels, or boxes in COCO's, YOLO's or Pascal VOC's format."
)


def open_source(settings: DataSettings) -> Source:
    """Open what `--data` names, or raise a `UserError` that says what is wrong with it."""
    if settings.group_column is not None and settings.group_pattern is not None:
        raise UserError("--group-column and --group-pattern both set the groups. Give one.")
    if settings.data is None:
        return _arrays(open_sample(settings), settings)
    if settings.data.startswith("tfds:"):
        from pipelines.sources.tfds import open_tfds

        refuse_flags(settings, *TABLE_FLAGS, "image_root", "group_pattern")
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
        return _arrays(open_idx(path, settings), settings)
    if settings.rules.boxes and (boxes := read_boxes(path, settings)):
        return source_from_boxes(path, boxes, settings)
    if path.is_dir():
        refuse_flags(settings, *TABLE_FLAGS, "image_root")
        return open_folder(path, settings)
    if path.suffix.lower() == ".npz":
        return _arrays(open_npz(path, settings), settings)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return open_table(path, settings)
    raise UserError(f"{path} is not a kind of file that can be read. {_KINDS}")


def _arrays(source: Source, settings: DataSettings) -> Source:
    refuse_flags(settings, *TABLE_FLAGS, "image_root", "group_pattern")
    return with_chosen_classes(source, settings)
