"""Boxes as any format gives them, checked against their photos and made into a source."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pipelines.errors import UserError
from pipelines.examples import Example, as_table
from pipelines.portable import relative_path
from pipelines.settings import DataSettings
from pipelines.sources.choosing import choose_classes, grouped
from pipelines.sources.labels import number_classes
from pipelines.sources.photos import source_from_files
from pipelines.sources.source import Source
from pipelines.wording import counted, some

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom."""

_SLACK_PIXELS = 2.0
_SLACK_SHARE = 0.01
"""How far rounding may put a box outside its photo. Shares may have as few as two decimals."""

_PROBLEMS_LISTED = 10
_log = logging.getLogger(__name__)


class Box(NamedTuple):
    example: Example
    """Its label, and any split, group and columns."""
    photo: Path
    corners: Corners
    where: str
    """Its file, with its line or id."""
    in_shares: bool = False
    """Whether the corners are shares of the photo's width and height, and not pixels."""
    stated_size: tuple[float, float] | None = None
    """The photo's width and height according to the annotation."""


@dataclass
class Annotations:
    root: Path
    """Files are named from this folder, unless they lie far from it."""
    boxes: list[Box] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def name(self, file: Path) -> str:
        relative = relative_path(file, self.root)
        name = file.as_posix() if relative.startswith("../../") else relative
        return os.fsencode(name).decode(errors="backslashreplace")

    def in_annotated_folders(self, photos: list[Path], annotated: Iterable[Path]) -> list[Path]:
        """Other folders may hold plots or samples, so they are only reported."""
        folders = {photo.parent for photo in annotated}
        if others := sorted({photo.parent for photo in photos} - folders):
            _log.warning("Passing over the photos in %s, which have no labels.", some(others))
        return [photo for photo in photos if photo.parent in folders]


def source_from_boxes(path: Path, found: Annotations, settings: DataSettings) -> Source:
    """A row for each box, named `photo.jpg#0`. It loads the whole photo, which is checked once."""
    problems = list(found.problems)
    _require_boxes(found.boxes, problems, path)
    order, numbered = _chosen(found, settings)
    files = []
    for file, boxes in numbered.items():
        if os.path.isfile(file):  # noqa: PTH113  (Path raises on a long name)
            files.append(file)
        else:
            problems.append(f"{boxes[0][1].where}: the photo {found.name(file)} is missing")
    _require_boxes(files, problems, path)
    title = (
        path.stem
        if path.is_file() and path.suffix.lower() not in (".json", ".yaml", ".yml")
        else found.root.name
    )
    photos = source_from_files(
        title,
        str(path),
        [Example(found.name(file), "photos") for file in files],
        lambda row: files[row].read_bytes(),
        replace(settings, class_names=None),
    )

    examples, photo_rows, numbers, empty = [], [], [], []
    for row, name, width, height in photos.examples[["source", "width", "height"]].itertuples():
        for number, box, corners in _placed(numbered[files[row]], name, width, height, problems):
            if corners[0] == corners[2] or corners[1] == corners[3]:
                empty.append(box.where)  # A stray click in the labelling tool.
                continue
            examples.append(box.example._replace(source=name, box=corners))
            photo_rows.append(row)
            numbers.append(number)
    _require_boxes(examples, problems, path)
    _report(problems, path, settings.skip_unreadable)
    if empty:
        _log.warning("Leaving out boxes that have no area:%s", _listing(empty))

    own = as_table(grouped(examples, settings))
    present = set(own["label"])
    names, labels = number_classes(own["label"].tolist(), [n for n in order if n in present])
    table = photos.examples.loc[photo_rows].reset_index(drop=True)
    table = table.assign(**own.filter(["split", "box", "columns"])).assign(
        source=[f"{name}#{number}" for name, number in zip(own["source"], numbers, strict=True)],
        label=labels,
        group=own["group"].mask(own["group"] == "", own["source"]),
    )
    load_photo = photos.load
    return replace(
        photos,
        class_names=names,
        examples=table,
        load=lambda row, channels: load_photo(photo_rows[row], channels),
    )


def _chosen(
    found: Annotations, settings: DataSettings
) -> tuple[tuple[str, ...], dict[Path, list[tuple[int, Box]]]]:
    """The classes that are kept, and each photo's boxes of those, numbered among all of its own."""
    names, labels = choose_classes([box.example.label for box in found.boxes], settings)
    counts: Counter[Path] = Counter()
    numbered: dict[Path, list[tuple[int, Box]]] = {}
    for box, label in zip(found.boxes, labels.tolist(), strict=True):
        if label >= 0:
            named = box._replace(example=box.example._replace(label=names[label]))
            numbered.setdefault(box.photo, []).append((counts[box.photo], named))
        counts[box.photo] += 1
    return names, numbered


def _placed(
    boxes: list[tuple[int, Box]], name: str, width: int, height: int, problems: list[str]
) -> list[tuple[int, Box, Corners]]:
    """The boxes that lie in the photo, with their corners in pixels. The rest join `problems`."""
    for _, box in boxes:
        if box.stated_size and all(box.stated_size) and box.stated_size != (width, height):
            stated = "{:g}x{:g}".format(*box.stated_size)
            turned = box.stated_size == (height, width)
            problems.append(
                f"{box.where}: the photo is given as {stated}, but {name} is {width}x{height}"
                + (" when upright, as its EXIF orientation has it" if turned else "")
            )
            return []
    placed = []
    sides = (width, height, width, height)
    for number, box in boxes:
        scales = sides if box.in_shares else (1, 1, 1, 1)
        given = [corner * scale for corner, scale in zip(box.corners, scales, strict=True)]
        slack = max(_SLACK_PIXELS, _SLACK_SHARE * max(scales))
        left, top, right, bottom = clipped = [
            float(min(max(corner, 0), side)) for corner, side in zip(given, sides, strict=True)
        ]
        if not all(abs(a - b) <= slack for a, b in zip(given, clipped, strict=True)):
            fault = f"lies outside {name}, which is {width}x{height}"
        elif left > right or top > bottom:
            fault = "has a negative width or height"
        else:
            placed.append((number, box, (left, top, right, bottom)))
            continue
        span = "from ({:g}, {:g}) to ({:g}, {:g})".format(*given)
        problems.append(f"{box.where}: the box {span} {fault}")
    return placed


def _require_boxes(left: list, problems: list[str], path: Path) -> None:
    if not left:
        raise UserError(
            f"{path} has no boxes that can be used. Give photos with their boxes."
            + _listing(problems)
        )


def _report(problems: list[str], path: Path, skip: bool) -> None:
    heading = f"{counted(len(problems), 'faulty annotation')} in {path}:{_listing(problems)}"
    if problems and not skip:
        raise UserError(
            f"Found {heading}\nMend or remove them, or pass --skip-unreadable to go on without "
            "them."
        )
    if problems:
        _log.warning("Skipping %s", heading)


def _listing(problems: list[str]) -> str:
    more = len(problems) - _PROBLEMS_LISTED
    lines = problems[:_PROBLEMS_LISTED] + [f"and {more:,} more"] * (more > 0)
    return "".join(f"\n  {line}" for line in lines)
