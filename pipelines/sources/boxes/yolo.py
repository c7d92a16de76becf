"""YOLO: a text file of boxes for each photo, beside it or in a `labels` folder."""

import os
from functools import cache
from pathlib import Path, PurePosixPath

from pipelines.examples import Example
from pipelines.rules import Rules
from pipelines.sources.boxes import yolo_config, yolo_rows
from pipelines.sources.boxes.annotations import Annotations, Box
from pipelines.sources.boxes.shapes import clipped
from pipelines.sources.boxes.splits import outermost_split, split_of
from pipelines.sources.boxes.yolo_config import NAME_LISTS, Config, listed_names
from pipelines.sources.locating import split_named_in
from pipelines.sources.tables.rows import read_text
from scaleproof.errors import UserError
from scaleproof.listing import files_below, is_image


def find_configs(folder: Path, files: list[str], rules: Rules) -> list[Path]:
    """Class folders may come with a data.yaml too, so there must be label files."""
    if rules.box_exports:
        has_labels = any(_holds_rows(folder / file) for file in files if file.endswith(".txt"))
    else:
        has_labels = any(file.endswith(".txt") and "/" in file for file in files)
    return yolo_config.find(folder, files, rules) if has_labels else []


def holds_labels(folder: Path, files: list[str], rules: Rules) -> bool:
    """Text files beside photos could be captions, and a few could be strays in class folders."""
    paths = [PurePosixPath(file) for file in files if not is_image(file)]
    photos = [PurePosixPath(file).stem for file in files if is_image(file)]
    stems, has_names = {*photos}, any(NAME_LISTS.fullmatch(path.name) for path in paths)
    labels = [path for path in paths if path.suffix == ".txt" and path.stem in stems]
    marked = [path for path in labels if has_names or "labels" in path.parts]

    def are_many(paths: list[PurePosixPath]) -> bool:
        labelled = {path.stem for path in paths}
        return sum(stem in labelled for stem in photos) * 4 > len(photos)

    candidates = labels if are_many(labels) else marked
    return are_many(marked) or (
        rules.box_exports and any(_holds_rows(folder / path) for path in candidates)
    )


def read(folder: Path, files: list[Path], rules: Rules) -> Annotations:
    """The data sets that these configurations describe or, with none, all that is in the folder."""
    found = Annotations(folder)
    configs: list[Config | None] = [Config(file, rules) for file in files]
    for config in configs or [None]:
        if config and (config.entries() or not rules.box_exports):
            names, photos = config.names(), config.photos()
        else:
            home = config.file.parent if config and len(files) > 1 else folder
            below = [home / file for file in files_below(home)]
            names = (config and config.names()) or listed_names(below, rules)
            photos = _photos_among(below, found, rules)
        # CVAT calls each task's photos `train`, so the folder that the user put it in comes first.
        if config and len(files) > 1 and (split := split_of(found.name(config.file.parent))):
            photos = dict.fromkeys(photos, split)
        _read_labels(found, photos, names, config.values if config else {}, rules)
    return found


def _photos_among(files: list[Path], found: Annotations, rules: Rules) -> dict[Path, str]:
    photos, labels_of = [file for file in files if is_image(file.name)], cache(_label_folder)
    folders = {p.parent for p in photos if (labels_of(p.parent) / f"{p.stem}.txt").is_file()}
    kept = [photo for photo in photos if photo.parent in folders]  # Others hold plots or samples.
    if not rules.box_exports:
        return {photo: split_named_in(found.name(photo.parent)) for photo in kept}
    unpaired = {photo.stem for photo in photos} - {photo.stem for photo in kept}
    found.problems += [
        f"{found.name(file)}: it is not beside its photo, nor in labels/ beside the photo's images/"
        for file in files
        if file.suffix == ".txt" and file.stem in unpaired and _holds_rows(file)
    ]
    splits = {folder: outermost_split(found.name(folder)) for folder in folders}
    return {photo: splits[photo.parent] for photo in kept}


def _read_labels(
    found: Annotations, photos: dict[Path, str], names: yolo_rows.Names, config: dict, rules: Rules
) -> None:
    label_folders = {folder: _label_folder(folder) for folder in {p.parent for p in photos}}
    rows: list[tuple[Example, Path, list[float], str]] = []
    unlabelled = {split: photo for photo, split in reversed(photos.items())}
    for photo, split in photos.items():
        found.add_photo(photo, Example("", "", split))
        file = label_folders[photo.parent] / f"{photo.stem}.txt"
        if not os.path.isfile(file):  # noqa: PTH113  (Path raises on a long name)
            if not os.path.isfile(photo):  # noqa: PTH113
                found.problems.append(f"{found.name(photo)}: the photo is listed, but missing")
            continue  # Ultralytics and CVAT give a photo with no objects no label file.
        unlabelled.pop(split, None)
        name = found.name(file)
        for line, text in enumerate(read_text(file).splitlines(), 1):
            if cells := text.split():
                where = f"{name}, line {line}"
                try:
                    example = Example("", yolo_rows.label(cells[0], names), split)
                    values = [*map(float, cells[1:5] if "kpt_shape" in config else cells[1:])]
                    rows.append((example, photo, values, where))
                except ValueError as error:
                    found.problems.append(f"{where}: {error}")
    for split, photo in unlabelled.items():
        where = found.name(label_folders[photo.parent] / f"{photo.stem}.txt")
        found.problems.append(f"no {split or 'listed'} photo has a label file, such as {where}")
        found.photos = {p: e for p, e in found.photos.items() if photos.get(p) != split}
    _report_orphans(found, photos, label_folders)

    is_open = rules.box_exports and config.get("task") not in ("segment", "obb")
    kind = yolo_rows.kind_of([row[2] for row in rows]) if is_open else "polygons"
    if kind == "unclear":
        where, count = next((row[3], len(row[2]) // 2 - 2) for row in rows if len(row[2]) > 5)
        raise UserError(
            f"The YOLO rows in {found.root}, such as {where}, could be boxes with key points, or "
            f"polygons. Say which in data.yaml: 'kpt_shape: [{count}, 2]' or 'task: segment'."
        )
    for example, photo, values, where in rows:
        try:
            corners = yolo_rows.corners(values[:4] if kind == "key points" else values)
        except ValueError as error:
            found.problems.append(f"{where}: {error}")
            continue
        if rules.box_exports and len(values) == 8:  # The corners of a rotated box.
            corners = clipped(corners, (1, 1))
        found.add(Box(example, photo, corners, where, True))


def _report_orphans(
    found: Annotations, photos: dict[Path, str], label_folders: dict[Path, Path]
) -> None:
    listed = {(photo.parent, photo.stem) for photo in photos}
    for folder in sorted(filter(Path.is_dir, label_folders)):
        present = {file.stem for file in folder.iterdir() if is_image(file.name)}
        for file in sorted(label_folders[folder].glob("[!.]*.txt")):
            if file.stem not in present and (folder, file.stem) not in listed and _holds_rows(file):
                found.problems.append(f"{found.name(file)}: its photo is missing")


def _holds_rows(file: Path) -> bool:
    return bool(yolo_rows.ROW.search(file.read_bytes()))


def _label_folder(folder: Path) -> Path:
    """`labels` in place of the last `images`, or else the photos' own folder."""
    for above in (folder, *folder.parents):
        if above.name.lower() in ("images", "jpegimages"):
            labels = above.with_name("labels")
            return labels / folder.relative_to(above) if labels.is_dir() else folder
    return folder
