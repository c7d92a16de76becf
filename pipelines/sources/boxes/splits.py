"""The user's own splits: from the names of subsets and folders, and from lists of photos."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pipelines.sources.boxes.annotations import Annotations
from pipelines.sources.locating import split_named_in
from pipelines.sources.own_splits import resolve_evaluation, split_mentioned, splits_in_paths
from pipelines.sources.source import SPLITS
from scaleproof.listing import is_image, subfolders
from scaleproof.wording import some

_LIST_FOLDER = re.compile(r"(image)?sets|splits?|lists?|annotations?|meta|data|cfg", re.IGNORECASE)
_FILE_IN_LINE = re.compile(
    r"(.*?)\.(jpe?g|png|bmp|tiff?|webp|heic|avif|xml|txt)(\s|$)", re.IGNORECASE
)
_log = logging.getLogger(__name__)


def split_of(name: str) -> str:
    """The split that a subset, file or folder such as `Test` or `trainval2017` names, if any."""
    return split_named_in(name) or split_mentioned(name)


def by_photo(lists: Collection[tuple[str, list[Path]]], *, nested: bool = True) -> dict[Path, str]:
    """Each photo's split. A photo in two lists stays in the earlier split, so that nothing leaks.

    With `nested`, a list that lies wholly within another is taken out of it, as VOC's `val` is out
    of `trainval`. A test list that repeats the validation list takes its place.
    """
    members: dict[str, list[Path]] = {split: [] for split in (*SPLITS, "")}
    meant = dict(
        zip(words := list({split for split, _ in lists}), resolve_evaluation(words), strict=True)
    )
    for split, photos in lists:
        members[meant[split]] += photos
    splits: dict[Path, str] = {}
    for split, photos in members.items():
        owners = {splits.get(photo) for photo in photos}
        if nested and split and owners in ({"train"}, {"validation"}):
            is_part = len({*photos}) < sum(owner in owners for owner in splits.values())
            if is_part or owners == {"validation"}:
                splits |= dict.fromkeys(photos, split)
                continue
        if split and owners - {None}:
            _log.warning("The %s photos that are in an earlier split too stay there.", split)
        splits |= {photo: split for photo in photos if photo not in splits}
    return splits


def photo_splits(found: Annotations) -> dict[Path, str]:
    """The splits that the annotations state, or else the folders' names, and then any lists."""
    claims = [(example.split, [photo]) for photo, example in found.photos.items()]
    splits = by_photo([*claims, *((box.example.split, [box.photo]) for box in found.boxes)])
    if not any(splits.values()):
        named = splits_in_paths([*map(found.name, found.photos)], [*found.photos.values()])
        splits |= zip(found.photos, named, strict=False)
    stated = {*splits.values()} - {""}
    lists = {file: listed for file, listed in _lists(found) if listed[0] not in stated}
    moved = {
        photo: split
        for photo, split in by_photo(lists.values()).items()
        if splits[photo] in ("", "train")
    }
    if not moved or len({*(splits | moved).values()}) < 2:
        return splits
    _log.info("Taking the splits from %s.", some(map(found.name, lists)))
    return splits | moved


def outermost_split(folder: str) -> str:
    """CVAT calls every task's folder `obj_train_data`, so `test/obj_train_data` is a test split."""
    return next(filter(None, map(split_of, folder.split("/"))), "")


def _lists(found: Annotations) -> Iterator[tuple[Path, tuple[str, list[Path]]]]:
    """Files such as `train.txt` and `ImageSets/Main/val.txt`, with their splits and photos."""
    stems = {photo.stem for photo in found.photos}
    above = {
        folder for home in {p.parent for p in found.photos} for folder in (home, *home.parents)
    }
    for folder in sorted(f for f in above if f.is_relative_to(found.root) and f.is_dir()):
        places = [folder, *(f for f in subfolders(folder) if _LIST_FOLDER.fullmatch(f.name))]
        files = [
            file
            for place in places
            for file in sorted(place.glob("Main/*.txt")) or sorted(place.glob("[!.]*.txt"))
            if file.stem not in stems and split_of(file.stem) and file.is_file()
        ]
        ends = _by_path_end(folder, found.photos) if files else {}
        for file in files:
            if photos := list(_listed(file, ends, found)):
                yield file, (split_of(file.stem), photos)


def _by_path_end(folder: Path, photos: Iterable[Path]) -> dict[tuple[str, ...], list[Path]]:
    ends = defaultdict(list)
    for photo in photos:
        if photo.parts[: len(folder.parts)] == folder.parts:
            parts = (*photo.parts[len(folder.parts) : -1], photo.stem)
            for start in range(len(parts)):
                ends[parts[start:]].append(photo)
    return ends


def _listed(
    file: Path, ends: dict[tuple[str, ...], list[Path]], found: Annotations
) -> Iterator[Path]:
    """A line is a path from any machine, or a name without its suffix."""
    split = split_of(file.stem)
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
        name = line.strip().replace("\\", "/")
        if match := _FILE_IN_LINE.match(name):  # PaddleDetection adds the XML file to the line.
            name = match[1]
        parts = tuple((name.rpartition(".")[0] if is_image(name) else name).split("/"))
        photos = next(filter(None, (ends.get(parts[start:]) for start in range(len(parts)))), [])
        if len(photos) > 1:
            photos = [p for p in photos if split_of(found.name(p.parent)) == split] or photos
            depth = min(len(photo.parts) for photo in photos)
            photos = [photo for photo in photos if len(photo.parts) == depth]
        if len({photo.parent for photo in photos}) > 1:
            others = some(map(found.name, photos), 3)
            found.problems.append(f"{found.name(file)}, line {number}: it could be any of {others}")
        else:
            yield from photos
