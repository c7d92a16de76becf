"""A folder of photos with tables in it: Hugging Face's `metadata.csv`, Kaggle's `train.csv`.

Labels come from the tables unless those only repeat the class folders. A table without labels
still gives its photos their splits, groups and other columns.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipelines.examples import Example
from pipelines.portable import relative_path
from pipelines.settings import NONE, DataSettings
from pipelines.sources.boxes.annotations import Annotations
from pipelines.sources.boxes.source import source_from_boxes
from pipelines.sources.boxes.tables import add_boxes, holds_boxes
from pipelines.sources.columns import other_columns, words
from pipelines.sources.flags import BY_FOLDER
from pipelines.sources.folders import in_class_folders, open_folder
from pipelines.sources.groups import holds_groups
from pipelines.sources.own_splits import is_split_column, split_called
from pipelines.sources.source import Source
from pipelines.sources.spellings import tidy
from pipelines.sources.tables.headings import example_in, labelled_examples, require_columns
from pipelines.sources.tables.label_cells import refuse_several_labels
from pipelines.sources.tables.label_files import (
    NAMED_FOR_LABELS,
    LabelFile,
    are_class_names,
    class_folder,
)
from scaleproof.errors import UserError
from scaleproof.listing import is_image, valid_utf8
from scaleproof.wording import counted, some

Described = dict[str, list[Example]]
"""By each photo's path from the folder, its rows in all the tables."""

_LIKE_LABELS = re.compile("label|class|categor|annot|object", re.IGNORECASE)
_DESCRIPTIVE = {
    *("author", "photographer", "credit", "license", "licence", "source", "url", "camera"),
    *("device", "site", "location", "date", "time", "year", "width", "height", "size", "format"),
    *("caption", "text", "description", "note", "notes", "comment", "age", "sex", "gender"),
}
"""Words in the headings of columns that describe a photo, and are seldom its class."""

_log = logging.getLogger(__name__)


def open_with_tables(
    root: Path, files: Sequence[str], tables: list[LabelFile], settings: DataSettings
) -> Source:
    labelling = [each for each in tables if each.has_labels]
    names = some((each.table.file.relative_to(root) for each in labelling or tables), 3)
    if boxed := [each for each in labelling if holds_boxes(each.table, each.rows, settings)]:
        _log.info("Reading the boxes in %s.", names)
        boxes = Annotations(root)
        for each in boxed:
            add_boxes(boxes, each.table, each.rows, settings, each.split * (len(boxed) > 1))
        return source_from_boxes(root, boxes, settings)
    described = _described(root, tables, settings)
    labels = {path: found for path, rows in described.items() if (found := _labels(rows))}
    unlisted = [file for file in files if is_image(file) and file not in labels]
    if not labels and settings.label_column != NONE:
        _check_for_labels(tables, described, unlisted)
    if _repeat_folders(labels, bool(unlisted), settings):
        _log.info("Taking the classes from the folders, and other columns from %s.", names)
        listed = in_class_folders(root, settings)
    else:
        _check_unlisted(unlisted, labels, described, names)
        _log.info("Taking the labels from %s.", names)
        listed = [
            (path, Example(valid_utf8(path), label)) for path in labels for label in labels[path]
        ]
    rows = [(path, row) for path, own in listed for row in _merged(own, described.get(path, []))]
    if {example.split for _, example in rows} == {"train"}:  # All splits must be drawn from it.
        rows = [(path, example._replace(split="")) for path, example in rows]
    headings = (labelling or tables)[0].table.headings
    return replace(open_folder(root, rows, settings), headings=headings)


def _described(root: Path, tables: list[LabelFile], settings: DataSettings) -> Described:
    described: Described = defaultdict(list)
    labelled: dict[str, tuple[Path, set[str]]] = {}
    for each in tables:
        table, paths = each.table, [relative_path(photo, root) for photo in each.photos]
        if each.has_labels:
            examples = labelled_examples(table, each.rows, settings)
            refuse_several_labels(examples, paths, table.headings["label"], settings)
        else:
            examples = [example_in(table, row) for row in each.rows]
        for path, example in zip(paths, examples, strict=True):
            described[path].append(example._replace(split=example.split or each.split))
            if label := tidy(str(example.label)).casefold():
                first, labels = labelled.setdefault(path, (table.file, set()))
                if first != table.file and label not in labels:
                    raise UserError(
                        f"{first} and {table.file} give {path!r} different labels. Give --data "
                        "the right table, or move the other."
                    )
                labels.add(label)
    return described


def _labels(rows: list[Example]) -> list[str]:
    return list({str(r.label).casefold(): str(r.label) for r in rows if r.label}.values())


def _merged(own: Example, rows: list[Example]) -> list[Example]:
    """The example with what its rows add. A photo listed for two splits is in both."""
    columns = {k: cell for row in rows[::-1] for k, cell in (row.columns or {}).items() if cell}
    own = own._replace(group=next((r.group for r in rows if r.group), ""), columns=columns or None)
    splits = dict.fromkeys(row.split for row in rows if row.split) or [own.split]
    if own.split not in ("", "train"):
        splits = [own.split]
    return [own._replace(split=split) for split in splits]


def _repeat_folders(
    labels: dict[str, list[str]], are_partial: bool, settings: DataSettings
) -> bool:
    """Whether the class folders give the same classes, for more photos or with better names."""
    pairs = {(class_folder(path), label) for path in labels for label in labels[path]}
    if all(tidy(folder).casefold() == tidy(label).casefold() for folder, label in pairs):
        return are_partial or not pairs
    are_paired = len(pairs) == len({f for f, _ in pairs}) == len({label for _, label in pairs}) > 1
    are_numbers = all(label.isdecimal() for _, label in pairs)
    are_paired &= are_class_names({folder for folder, _ in pairs})
    return are_paired and are_numbers and not (settings.class_names or settings.label_column)


def _check_for_labels(tables: list[LabelFile], described: Described, photos: list[str]) -> None:
    """Stop if a column with an unknown heading is more likely the label than the folders are."""
    paths = [path for path, rows in described.items() for _ in rows]
    columns = other_columns([row for rows in described.values() for row in rows])
    folders = [class_folder(path) for path in paths]
    has_classes = are_class_names({class_folder(photo) for photo in photos})
    like_labels = [
        cells
        for heading, cells in columns.items()
        if 1 < len({*cells}) <= len(cells) / 2 or _LIKE_LABELS.search(heading)
        if not (holds_groups(heading, cells) or is_split_column(heading, cells))
        if _DESCRIPTIVE.isdisjoint(words(heading))
    ]
    for cells in like_labels:
        if len({*zip(cells, folders, strict=True)}) == len({*cells}) == len({*folders}):
            return
    has_folders = len({class_folder(photo) for photo in photos}) > 1
    for each in tables if like_labels or not has_folders else ():
        stem, header = each.table.file.stem, each.table.header.cells
        is_hugging_faces = stem == "metadata" and "file_name" in header
        if len(header) > 1 and (
            NAMED_FOR_LABELS.search(stem) or is_hugging_faces or not has_classes
        ):
            try:
                require_columns(each.table, "label")
            except UserError as error:
                raise UserError(f"{error} {BY_FOLDER}") from error


def _check_unlisted(
    unlisted: list[str], labels: dict[str, list[str]], described: Described, names: str
) -> None:
    """Allow unlabelled test photos, as Kaggle has, but stop if most others have no label."""
    classes = {label for found in labels.values() for label in found}
    held = {p for p in unlisted if split_called(p.partition("/")[0]) not in ("", "train")}
    sorted_by_class = any(class_folder(path) in classes for path in held)
    others = [path for path in unlisted if path not in held and path not in described]
    photos = f"{counted(len(unlisted), 'photo')} without a label in {names}"
    if sorted_by_class or len(others) > len(labels):
        raise UserError(
            f"Found {photos}: {some(unlisted, 3)}. Add their rows, or give --data the table "
            f"itself to use only its photos. {BY_FOLDER}"
        )
    if unlisted:
        _log.warning("Passing over %s: %s.", photos, some(unlisted, 3))
