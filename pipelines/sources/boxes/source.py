"""Boxes, checked against their photos and made into a source."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from pipelines.examples import NO_CLASS, Example
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations, Box
from pipelines.sources.boxes.cleaning import cleaned
from pipelines.sources.choosing import choose_classes, grouped
from pipelines.sources.photos import MEND_OR_SKIP, source_from_files
from pipelines.sources.source import Source
from scaleproof.boxes import Corners
from scaleproof.errors import UserError
from scaleproof.wording import counted, itemized

_BoxesByPhoto = dict[Path, list[tuple[int, Box]]]
"""Each box has its number among its photo's objects, whichever classes are chosen."""

_SLACK_PIXELS = 2.0
_SLACK_SHARE = 0.01
"""How far rounding may put a box outside its photo. Shares may have as few as two decimals."""

_NO_BOXES = "{} has no boxes that can be used. Give photos with their boxes."
_log = logging.getLogger(__name__)


class NoObjectsError(UserError):
    """The annotations list photos, but no object. A detector can still be scored on those."""

    def __init__(self, path: Path, open_photos: Callable[[], Source]) -> None:
        super().__init__(_NO_BOXES.format(path))
        self._open_photos = open_photos

    def source(self) -> Source:
        """One with no examples and no classes, but with `whole_photos`."""
        photos = self._open_photos()
        none = photos.objects().examples.drop(columns="signature").assign(box=None)
        return replace(photos, examples=none, whole_photos=lambda: photos)


def source_from_boxes(path: Path, found: Annotations, settings: DataSettings) -> Source:
    """A row for each object. Photos that have none are decoded only by `whole_photos`."""
    found = cleaned(found, settings)
    every = {box.photo: box.example for box in found.boxes} | found.photos
    if every and not found.problems and all(box.ignored for box in found.boxes):
        regions: _BoxesByPhoto = {}
        for box in found.boxes:
            regions.setdefault(box.photo, []).append((0, box))
        raise NoObjectsError(path, partial(_photos, path, found, settings, (), {}, regions, every))
    _require_boxes([box for box in found.boxes if not box.ignored], found.problems, path)
    order, numbered, ignored = _chosen(found, settings)
    photos = partial(_photos, path, found, settings, order, numbered, ignored)
    without = {file: example for file, example in every.items() if file not in numbered}
    boxed = photos({})
    whole = cache(partial(photos, without)) if without else lambda: boxed
    return replace(boxed.objects(), whole_photos=whole)


def _photos(
    path: Path,
    found: Annotations,
    settings: DataSettings,
    order: tuple[str, ...],
    numbered: _BoxesByPhoto,
    ignored: _BoxesByPhoto,
    without: dict[Path, Example],
) -> Source:
    """A row for each photo that has usable boxes, and for each photo in `without`."""
    problems, files = list(found.problems), []
    for file in (*numbered, *without):
        if os.path.isfile(file):  # noqa: PTH113  (Path raises on a long name)
            files.append(file)
        else:
            where = numbered[file][0][1].where if file in numbered else path.name
            problems.append(f"{where}: the photo {found.name(file)} is missing")
    _require_boxes(files, problems, path)
    is_table = path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", ".jsonl")
    photos = source_from_files(
        path.stem if is_table else found.root.name,
        str(path),
        [Example(found.name(file), "photos") for file in files],
        lambda row: files[row].read_bytes(),
        replace(settings, class_names=None),
    )

    listed, places, regions, empty = [], [], {}, []
    for row, name, width, height in photos.examples[["source", "width", "height"]].itertuples():
        file = files[row]
        regions[row] = _placed(ignored.get(file, []), name, width, height, [])
        if file in without:
            listed.append(without[file]._replace(source=name, box=None))
            places.append((row, 0))
        for number, box, corners in _placed(numbered.get(file, []), name, width, height, problems):
            if corners[0] == corners[2] or corners[1] == corners[3]:
                empty.append(box.where)  # A stray click in the labelling tool.
                continue
            listed.append(box.example._replace(source=name, box=corners))
            places.append((row, number))
    _require_boxes(listed, problems, path)
    _report(problems, path, settings.skip_unreadable)
    if empty and not without:  # With `without`, this is the second reading.
        _log.warning("Leaving out boxes that have no area:%s", itemized(empty))

    present = {example.label for example in listed if example.box}
    names = tuple(name for name in order if name in present)
    labels: dict[str | int, int] = {name: label for label, name in enumerate(names)}
    boxes: dict[int, list[Example]] = defaultdict(list)
    for (row, number), each in zip(places, grouped(listed, settings), strict=True):
        label, group = labels.get(each.label, NO_CLASS), each.group or each.source
        boxes[row].append(each._replace(source=f"{each.source}#{number}", label=label, group=group))
    table = photos.examples.loc[list(boxes)].assign(
        label=NO_CLASS,
        split=[own[0].split for own in boxes.values()],
        group=[own[0].group for own in boxes.values()],
        boxes=[tuple(each for each in own if each.box) for own in boxes.values()],
        ignored=[
            tuple(
                Example(box.where, labels.get(box.example.label, NO_CLASS), box=corners)
                for _, box, corners in regions[row]
            )
            for row in boxes
        ],
    )
    return replace(photos, class_names=names, examples=table)


def _chosen(
    found: Annotations, settings: DataSettings
) -> tuple[tuple[str, ...], _BoxesByPhoto, _BoxesByPhoto]:
    """The classes that are kept, and the objects and the ignored regions of those classes."""
    given = [box.example.label for box in found.boxes if not box.ignored]
    names, labels = choose_classes(given, settings)
    spelled = {each: names[at] if at >= 0 else None for each, at in zip(given, labels, strict=True)}
    counts: Counter[Path] = Counter()
    objects: _BoxesByPhoto = {}
    ignored: _BoxesByPhoto = {}
    for box in found.boxes:
        if (name := spelled.get(box.example.label, "")) is not None:
            named = counts[box.photo], box._replace(example=box.example._replace(label=name))
            (ignored if box.ignored else objects).setdefault(box.photo, []).append(named)
        counts[box.photo] += not box.ignored
    return names, objects, ignored


def _placed(
    boxes: list[tuple[int, Box]], name: str, width: int, height: int, problems: list[str]
) -> list[tuple[int, Box, Corners]]:
    """The boxes that lie in the photo, with their corners in pixels. The rest join `problems`."""
    for _, box in boxes:
        if box.stated_size and all(box.stated_size) and box.stated_size != (width, height):
            stated = "{:g}x{:g}".format(*box.stated_size)
            turned = box.stated_size == (height, width)
            if turned and box.may_be_turned:
                continue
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
        raise UserError(_NO_BOXES.format(path) + itemized(problems))


def _report(problems: list[str], path: Path, skip: bool) -> None:
    heading = f"{counted(len(problems), 'faulty annotation')} in {path}:{itemized(problems)}"
    if problems and not skip:
        raise UserError(f"Found {heading}\n{MEND_OR_SKIP}")
    if problems:
        _log.warning("Skipping %s", heading)
