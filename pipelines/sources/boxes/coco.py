"""COCO's JSON: one file, or a folder with one for each split."""

import codecs
import logging
import re
from pathlib import Path, PurePosixPath

import msgspec

from pipelines.errors import UserError
from pipelines.examples import Example
from pipelines.listing import is_image
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations, Box
from pipelines.sources.locating import image_root, locate, split_named_in

_log = logging.getLogger(__name__)


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    id: int | str | None = None
    bbox: list[float] | None = None
    iscrowd: int | bool | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _File(msgspec.Struct):
    """Fields that are not named here, such as the large masks, never reach memory."""

    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def find(folder: Path, files: list[str]) -> list[Path]:
    stems = {PurePosixPath(file).stem for file in files if is_image(file)}
    jsons = [f for f in files if f.lower().endswith(".json") and f.count("/") <= 2]
    jsons = [file for file in jsons if PurePosixPath(file).stem not in stems]
    # COCO itself has keypoints and captions beside its instances.
    jsons = [file for file in jsons if PurePosixPath(file).name.startswith("instances")] or jsons
    jsons = [file for file in jsons if _is_coco((folder / file).read_bytes())]
    by_split = [file for file in jsons if split_named_in(file)]
    if len(by_split) > 1:
        for file in sorted({*jsons} - {*by_split}):
            _log.warning("Passing over %s, whose name gives no split.", folder / file)
        jsons = by_split
    return [folder / file for file in jsons]


def read(folder: Path, jsons: list[Path], settings: DataSettings) -> Annotations:
    found = Annotations(_data_set(folder))
    crowds = sum(_read_file(file, found, settings) for file in jsons)
    if crowds:
        _log.info("Leaving out the boxes of crowds: %s.", f"{crowds:,}")
    return found


def _is_coco(data: bytes) -> bool:
    return all(key in data for key in (b'"images"', b'"image_id"', b'"bbox"'))


def _data_set(folder: Path) -> Path:
    return folder.parent if re.fullmatch("annotations?", folder.name.lower()) else folder


def _read_file(file: Path, found: Annotations, settings: DataSettings) -> int:
    """Add its boxes to `found`, and count its crowds."""
    try:
        data = file.read_bytes().removeprefix(codecs.BOM_UTF8)
        coco = msgspec.json.decode(data, type=_File, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {file} as COCO JSON: {error}. Export it as COCO.") from error
    name = found.name(file)
    split = split_named_in(file.stem) or split_named_in(name)
    images = {str(image.id): image for image in coco.images}
    classes = {str(category.id): str(category.name) for category in coco.categories}
    if len(images) < len(coco.images) or len(classes) < len(coco.categories):
        kind = "images" if len(images) < len(coco.images) else "categories"
        raise UserError(f"Two {kind} in {file} have the same id. Give each its own.")
    listed = [Example(image.file_name.replace("\\", "/"), "", split) for image in coco.images]
    root = image_root(_data_set(file.parent), settings)
    photos = dict(zip(images, locate(file, root, listed) if listed else [], strict=True))
    for position, box in enumerate(coco.annotations):
        where = f"{name}, annotation {f'at position {position}' if box.id is None else box.id}"
        if box.iscrowd:
            continue
        if not (image := images.get(str(box.image_id))):
            found.problems.append(f"{where}: no image has the id {box.image_id}")
        elif not (label := classes.get(str(box.category_id))):
            found.problems.append(f"{where}: no category has the id {box.category_id}")
        elif not box.bbox or len(box.bbox) != 4:
            found.problems.append(f"{where}: its bbox is not left, top, width and height")
        else:
            left, top, width, height = box.bbox
            corners = (left, top, left + width, top + height)
            size = (image.width or 0, image.height or 0)
            example = Example("", label, split)
            found.boxes.append(Box(example, photos[str(image.id)], corners, where, False, size))
    return sum(bool(box.iscrowd) for box in coco.annotations)
