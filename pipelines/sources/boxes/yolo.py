"""YOLO: a text file of boxes for each photo, and class names in `data.yaml` or a list."""

import logging
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import yaml

from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.listing import files_below, is_image
from pipelines.sources.boxes.annotations import Annotations, Box, Corners
from pipelines.sources.locating import split_named_in
from pipelines.sources.source import SPLIT_WORDS
from pipelines.wording import some

Names = dict[int, str] | None
"""Each class id's name. Without any, the ids are the classes."""

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NOT_LABELS = re.compile(rf"classes|labels|readme.*|licen[cs]e|{'|'.join(SPLIT_WORDS)}")
_log = logging.getLogger(__name__)


def find_yaml(folder: Path, files: list[str]) -> Path | None:
    if not any(file.endswith(".txt") and "/" in file for file in files):
        return None  # Class folders may come with a data.yaml too.
    yamls = [folder / f for f in files if "/" not in f and f.lower().endswith((".yaml", ".yml"))]
    yamls = [
        file
        for file in yamls
        if re.search(r"""(?m)^[\s{"']*(train|val|test)["' ]*:""", _text(file))
    ]
    if len(yamls) > 1 and folder / "data.yaml" not in yamls:
        raise UserError(f"{folder} has {some(f.name for f in yamls)}. Give --data one of them.")
    return folder / "data.yaml" if len(yamls) > 1 else next(iter(yamls), None)


def holds_labels(files: list[str]) -> bool:
    """Text files beside photos could be captions, so it takes class names or a `labels` folder."""
    paths = [PurePosixPath(file) for file in files if not is_image(file)]
    has_names = any(path.name in _NAME_LISTS for path in paths)
    labels = {p.stem for p in paths if p.suffix == ".txt" and (has_names or "labels" in p.parts)}
    photos = [PurePosixPath(file).stem for file in files if is_image(file)]
    return sum(stem in labels for stem in photos) * 4 > len(photos)


def read_folder(folder: Path, files: list[str]) -> Annotations:
    lists = [folder / file for file in files if PurePosixPath(file).name in _NAME_LISTS]
    if len({_text(file).strip() for file in lists}) > 1:
        raise UserError(f"The class lists {some(lists)} differ. Keep the right one.")
    names = dict(enumerate(_text(lists[0]).strip().splitlines())) if lists else None
    found, photos = Annotations(folder), [folder / file for file in files if is_image(file)]
    labels_of = cache(_label_folder)
    annotated = (
        photo for photo in photos if (labels_of(photo.parent) / f"{photo.stem}.txt").is_file()
    )
    photos = found.in_annotated_folders(photos, annotated)
    return _read_labels(found, {p: split_named_in(found.name(p.parent)) for p in photos}, names)


def read_yaml(file: Path) -> Annotations:
    try:
        # This loader keeps every value as text, so that `no` and `007` stay class names.
        config = yaml.load(_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read {file}: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict):
        raise UserError(f"{file} is not a YOLO data.yaml. It needs train: and names:.")
    found, names = Annotations(file.parent), _names(file, config)
    given = str(config.get("path", "")).replace("\\", "/")
    bases = [file.parent / given, file.parent, file.parent / Path(given).name]
    photos: dict[Path, str] = {}
    for split, place in _places(file, config, bases):
        listed = _photos(place, bases)
        if any(photos.get(photo, split) != split for photo in listed):
            _log.warning("The %s photos are in an earlier split too, and stay there.", split)
        photos |= {photo: split for photo in listed if photo not in photos}
    if not photos:
        raise UserError(f"{file} leads to no photos. Set its train: to their folder.")
    return _read_labels(found, photos, names, has_keypoints="kpt_shape" in config)


def _names(file: Path, config: dict) -> Names:
    match config.get("names"), str(config.get("nc", "")):
        case list(names), _:
            return dict(enumerate(map(str, names)))
        case dict(names), _ if all(key.isdecimal() for key in names):
            return {int(key): str(name) for key, name in names.items()}
        case None, count if count.isdecimal():
            return {number: str(number) for number in range(int(count))}
    raise UserError(f"{file} has no list of class names. Add one, as in names: [cat, dog].")


def _places(file: Path, config: dict, bases: list[Path]) -> Iterator[tuple[str, Path]]:
    """Each split's folders or lists of photos."""
    for split in dict.fromkeys(SPLIT_WORDS.values()):
        words = [word for word in SPLIT_WORDS if SPLIT_WORDS[word] == split]
        value = next((config[word] for word in words if config.get(word)), "null")
        if value in ("null", "~"):  # Some of Roboflow's exports leave their test folder out.
            usual = (file.parent / word / "images" for word in words)
            yield from ((split, p) for p in usual if p.with_name("labels").is_dir() and p.is_dir())
            continue
        for entry in map(str, value if isinstance(value, list) else [value]):
            if place := _resolve(entry, bases):
                yield split, place
            else:
                _log.warning(
                    "%s gives %s for its %s split, which does not exist.", file, entry, split
                )


def _resolve(entry: str, bases: list[Path]) -> Path | None:
    """Paths often start from another machine's folders, and Roboflow's with a `../` too many."""
    path = PurePosixPath(entry.replace("\\", "/"))
    ends = ["/".join(path.parts[start:]) for start in range(1, len(path.parts))]
    ends = [
        end
        for end in ends
        if split_named_in(end) == split_named_in(str(path)) or split_named_in(end)
    ]
    order = [*ends[:1], str(path), *ends] if path.parts[:1] == ("..",) else [str(path), *ends]
    places = (Path(os.path.normpath(base / end)) for end in order for base in bases)
    return next(filter(os.path.exists, places), None)


def _photos(place: Path, bases: list[Path]) -> list[Path]:
    if place.is_dir():
        return [place / file for file in files_below(place) if is_image(file)]
    lines = filter(None, map(str.strip, _text(place).splitlines()))
    return [_resolve(line, [place.parent, *bases]) or place.parent / line for line in lines]


def _read_labels(
    found: Annotations, photos: dict[Path, str], names: Names, has_keypoints: bool = False
) -> Annotations:
    photo_folders = {photo.parent for photo in photos}
    label_folders = {folder: _label_folder(folder) for folder in photo_folders}
    for photo, split in photos.items():
        file = label_folders[photo.parent] / f"{photo.stem}.txt"
        name = found.name(file)
        if not file.is_file():
            found.problems.append(
                f"{found.name(photo)}: its label file {name} is missing "
                "(an empty one means no boxes)"
            )
            continue
        for line, text in enumerate(_text(file).splitlines(), 1):
            if cells := text.split():
                where = f"{name}, line {line}"
                try:
                    label = _label(cells[0], names)
                    corners = _corners(cells[1:5] if has_keypoints else cells[1:])
                except ValueError as error:
                    found.problems.append(f"{where}: {error}")
                else:
                    found.boxes.append(Box(Example("", label, split), photo, corners, where, True))
    stems = {(photo.parent, photo.stem) for photo in photos}
    for folder in sorted(filter(Path.is_dir, photo_folders)):
        present = {file.stem for file in folder.iterdir() if is_image(file.name)}
        for file in sorted(label_folders[folder].glob("[!.]*.txt")):
            is_known = file.stem in present or (folder, file.stem) in stems
            if not is_known and not _NOT_LABELS.fullmatch(file.stem.lower()):
                found.problems.append(f"{found.name(file)}: its photo is missing")
    return found


def _label_folder(folder: Path) -> Path:
    """`labels` in place of the last `images`, or else the photos' own folder."""
    for above in (folder, *folder.parents):
        if above.name.lower() in ("images", "jpegimages"):
            labels = above.with_name("labels")
            return labels / folder.relative_to(above) if labels.is_dir() else folder
    return folder


def _label(cell: str, names: Names) -> str:
    whole = re.fullmatch(r"(\d+)(\.0*)?", cell)
    if whole and (names is None or names.get(int(whole[1]))):
        return str(int(whole[1])) if names is None else names[int(whole[1])]
    known = f"; the ids run from {min(names)} to {max(names)}" if names else ""
    raise ValueError(f"no class has the id {cell[:40]}{known}")


def _corners(cells: list[str]) -> Corners:
    """From a centre and a size, perhaps with a confidence, or from a polygon's points."""
    values = [float(cell) for cell in cells]
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise ValueError("it is not a class id with centre x, centre y, width and height")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
