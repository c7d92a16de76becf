"""COCO's JSON: one file, or a folder with one for each split."""

import codecs
import logging
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from pipelines.examples import Example
from pipelines.rules import Rules
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations, Box, is_flag_set
from pipelines.sources.boxes.shapes import Size, rotated
from pipelines.sources.boxes.splits import split_of
from pipelines.sources.locating import image_root, locate, split_named_in
from scaleproof.errors import UserError
from scaleproof.listing import is_image

_DIGIT = re.compile(rb"\d")
_log = logging.getLogger(__name__)


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None
    video_id: Any = None
    seq_id: Any = None
    patient_id: Any = None

    def columns(self, split: str) -> dict[str, str] | None:
        """Ids that name its group. Each split's file may number them from the start."""
        cells = {key: getattr(self, key) for key in ("video_id", "seq_id", "patient_id")}
        return {key: f"{split}{cell}" for key, cell in cells.items() if cell is not None} or None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    id: int | str | None = None
    bbox: list[float] | None = None
    iscrowd: int | bool | None = None
    ignore: Any = None
    attributes: Any = None
    segmentation: msgspec.Raw = msgspec.Raw(b"[]")
    """Never decoded, since masks are large."""

    def attribute(self, name: str) -> Any:
        """CVAT adds these."""
        return self.attributes.get(name) if isinstance(self.attributes, dict) else None

    @property
    def has_outline(self) -> bool:
        return bool(_DIGIT.search(self.segmentation))


class _Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    info: Any = None


def find(folder: Path, files: list[str], rules: Rules) -> list[Path]:
    stems = {PurePosixPath(file).stem for file in files if is_image(file)}
    paths = [PurePosixPath(file) for file in files if file.lower().endswith(".json")]
    paths = [p for p in paths if p.stem not in stems and (len(p.parts) <= 3 or rules.box_exports)]
    if rules.box_exports:
        splits = {path: split_of(path.stem) or split_of(str(path)) for path in paths}
    else:
        splits = {path: split_named_in(str(path)) for path in paths}
    # COCO itself has key points and captions beside its instances.
    if instances := {path: splits[path] for path in paths if path.name.startswith("instances")}:
        covered = {*instances.values(), ""}
        paths = [
            p for p in paths if p in instances or (splits[p] not in covered and rules.box_exports)
        ]
    paths = [path for path in paths if _is_coco((folder / path).read_bytes())]
    if sum(bool(splits[path]) for path in paths) > 1:
        # CVAT writes an `instances` file for each subset, whatever its name.
        unsplit = [p for p in paths if not splits[p] and not (p in instances and rules.box_exports)]
        for path in unsplit:
            _log.warning("Passing over %s, whose name gives no split.", folder / path)
        paths = [path for path in paths if path not in unsplit]
    return [folder / path for path in paths]


def read(folder: Path, jsons: list[Path], settings: DataSettings) -> Annotations:
    found = Annotations(_data_set(folder))
    for file in jsons:
        _read_file(file, found, settings)
    return found


def _is_coco(data: bytes) -> bool:
    return all(key in data for key in (b'"images"', b'"image_id"', b'"bbox"'))


def _data_set(folder: Path) -> Path:
    return folder.parent if re.fullmatch("annotations?", folder.name.lower()) else folder


def _read_file(file: Path, found: Annotations, settings: DataSettings) -> None:
    try:
        data = file.read_bytes().removeprefix(codecs.BOM_UTF8)
        coco = msgspec.json.decode(data, type=_File, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {file} as COCO JSON: {error}. Export it as COCO.") from error
    name, is_current = found.name(file), settings.rules.box_exports
    named = split_of if is_current else split_named_in
    split = named(file.stem) or named(name)
    images = {str(image.id): image for image in coco.images}
    classes = {str(category.id): str(category.name) for category in coco.categories}
    if len(images) < len(coco.images) or len(classes) < len(coco.categories):
        kind = "images" if len(images) < len(coco.images) else "categories"
        raise UserError(f"Two {kind} in {file} have the same id. Give each its own.")
    columns = {key: image.columns(split) if is_current else None for key, image in images.items()}
    listed = [
        Example(image.file_name.replace("\\", "/"), "", split, columns=columns[key])
        for key, image in images.items()
    ]
    root = image_root(_data_set(file.parent), settings)
    photos = dict(zip(images, locate(file, root, listed), strict=True))
    for photo, example in zip(photos.values(), listed, strict=True):
        found.add_photo(photo, example)
    is_label_studio = is_current and "Label Studio" in str(coco.info)
    # Label Studio lists a photo again for each annotator, the newest annotation first.
    newest = {photo: key for key, photo in reversed(photos.items())}
    are_objects = _crowds_are_objects(coco, file)
    for position, box in enumerate(coco.annotations):
        where = f"{name}, annotation {f'at position {position}' if box.id is None else box.id}"
        if box.iscrowd and not is_current:
            continue
        if not (image := images.get(key := str(box.image_id))):
            fault = f"no image has the id {box.image_id}"
        elif not (label := classes.get(str(box.category_id))):
            fault = f"no category has the id {box.category_id}"
        elif not box.bbox or len(box.bbox) != 4:
            fault = "its bbox is not left, top, width and height"
        else:
            left, top, width, height = box.bbox
            corners = (left, top, left + width, top + height)
            size = (image.width or 0, image.height or 0)
            example = Example("", label, split, columns=columns[key])
            read = Box(example, photos[key], corners, where, False, size)
            if is_label_studio and newest[read.photo] == key:
                found.add(_from_label_studio(read, box, size))
            elif not is_label_studio:
                found.add(_with_attributes(read, box, size, are_objects) if is_current else read)
            continue
        if are_objects or not box.iscrowd:
            found.problems.append(f"{where}: {fault}")


def _crowds_are_objects(coco: _File, file: Path) -> bool:
    """CVAT sets `iscrowd` on every mask, and supervision on those with holes or several parts."""
    return (
        file.name == "instances_default.json"
        or any(box.attribute("occluded") is not None for box in coco.annotations)
        or any(category.supercategory == "common-objects" for category in coco.categories)
        or all(box.iscrowd for box in coco.annotations)
    )


def _with_attributes(box: Box, given: _Annotation, size: Size, crowds_are_objects: bool) -> Box:
    flags = {"ignore": given.ignore, "difficult": given.attribute("difficult")}
    is_crowd = bool(given.iscrowd) and not (crowds_are_objects and given.has_outline)
    track, degrees = given.attribute("track_id"), given.attribute("rotation")
    # CVAT gives a rectangle as it was before its rotation, but an outline's true box.
    if degrees and not given.has_outline:
        with suppress(TypeError, ValueError):  # The user's own attribute, such as "upside down".
            box = box._replace(corners=rotated(box.corners, float(degrees), size))
    return box._replace(
        ignored=is_crowd or any(is_flag_set(*flag) for flag in flags.items()),
        track="" if track is None else str(track),
    )


def _from_label_studio(box: Box, given: _Annotation, size: Size) -> Box:
    """It states the stored size of a photo that EXIF turns. Rectangles are in upright pixels all
    the same, but polygons are upright shares times that stored size."""
    if given.has_outline and all(size):
        left, top, right, bottom = box.corners
        shares = (left / size[0], top / size[1], right / size[0], bottom / size[1])
        box = box._replace(corners=shares, in_shares=True)
    return box._replace(may_be_turned=True, ignored=bool(given.iscrowd))
