"""What every format needs once it is read: splits, groups for tracks, and no box twice."""

import logging
import os
from pathlib import Path

import numpy as np

from pipelines.settings import NONE, DataSettings
from pipelines.sources.boxes.annotations import Annotations, Box
from pipelines.sources.boxes.splits import photo_splits
from pipelines.splits.near_duplicates import components
from scaleproof.wording import counted, some

_log = logging.getLogger(__name__)


def cleaned(found: Annotations, settings: DataSettings) -> Annotations:
    boxed = {box.photo for box in found.boxes}
    # A cut-down data set often still lists the photos that it has dropped.
    found.photos = {p: e for p, e in found.photos.items() if p in boxed or os.path.isfile(p)}  # noqa: PTH113
    if not settings.rules.box_exports:
        return found
    if empty := [found.name(photo) for photo in found.photos if photo not in boxed]:
        _log.info("Found %s with no objects: %s.", counted(len(empty), "photo"), some(empty, 3))

    is_drawn = settings.split_column == NONE
    splits = dict.fromkeys(found.photos, "") if is_drawn else photo_splits(found)
    groups = {} if settings.group_column == NONE else _track_groups(found, splits)
    boxes: dict[tuple, Box] = {}
    for box in found.boxes:
        group = box.example.group or groups.get(box.photo, "")
        example = box.example._replace(split=splits[box.photo], group=group)
        key = (box.photo, example.label, box.corners)
        boxes.setdefault(key, box._replace(example=example))
    if repeats := len(found.boxes) - len(boxes):
        _log.info("Leaving out %s.", counted(repeats, "repeated box", "repeated boxes"))
    photos = {
        photo: example._replace(split=splits[photo], group=example.group or groups.get(photo, ""))
        for photo, example in found.photos.items()
    }
    return Annotations(found.root, list(boxes.values()), found.problems, photos)


def _track_groups(found: Annotations, splits: dict[Path, str]) -> dict[Path, str]:
    """Frames that share a tracked object are one group, or it would be in training and test."""
    tracked = [box for box in found.boxes if box.track]
    if not tracked:
        return {}
    rows = {photo: row for row, photo in enumerate(dict.fromkeys(box.photo for box in tracked))}
    starts: dict[tuple[str, str], int] = {}  # Each subset numbers its tracks from 0.
    first = [starts.setdefault((splits[b.photo], b.track), rows[b.photo]) for b in tracked]
    second = [rows[box.photo] for box in tracked]
    parts = components(len(rows), np.array(first), np.array(second)).tolist()
    _log.info(
        "Keeping frames that share a tracked object in one split: %s.",
        counted(len({*parts}), "group"),
    )
    names: dict[int, str] = {}
    return {p: names.setdefault(part, found.name(p)) for p, part in zip(rows, parts, strict=True)}
