"""CVAT's own XML, "for images" or "for video", from a job, a task or a project."""

import logging
import re
from collections import Counter
from pathlib import Path

from lxml import etree

from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.boxes.annotations import Annotations, Box, is_flag_set
from pipelines.sources.boxes.shapes import Size, around, centred, rotated
from pipelines.sources.boxes.splits import split_of
from pipelines.sources.locating import image_root, locate
from scaleproof.boxes import Corners
from scaleproof.errors import UserError
from scaleproof.listing import images_in
from scaleproof.wording import some

_SHAPES = ("box", "ellipse", "polygon", "mask")
_log = logging.getLogger(__name__)


def find(folder: Path, files: list[str]) -> list[Path]:
    xmls = (folder / file for file in files if file.lower().endswith(".xml"))
    return [
        x for x in xmls if re.search(rb"(?s)<annotations[\s>].*<(image|track)\s", x.read_bytes())
    ]


def read(folder: Path, xmls: list[Path], settings: DataSettings) -> Annotations:
    found = Annotations(folder)
    for file in xmls:
        try:
            root = etree.fromstring(file.read_bytes(), etree.XMLParser(resolve_entities=False))
        except etree.XMLSyntaxError as error:
            raise UserError(f"Cannot read {file} as CVAT XML: {error}. Export it again.") from error
        if root.tag != "annotations":
            raise UserError(f"{file} is not CVAT XML. For Pascal VOC, give the data set's folder.")
        _Export(file, root, found, settings).read()
    return found


class _Export:
    def __init__(
        self, file: Path, root: etree._Element, found: Annotations, settings: DataSettings
    ) -> None:
        self._file, self._root, self._found = file, root, found
        self._name = found.name(file)
        self._images = image_root(file.parent, settings)
        if (self._images / "images").is_dir():
            self._images /= "images"
        self._grouped: dict[tuple, int] = {}
        self._others: Counter[str] = Counter()

    def read(self) -> None:
        count = len(self._found.boxes)
        images = self._root.findall("image")
        listed = [
            Example(self._subfolder(image) + image.get("name", ""), "", self._split(image))
            for image in images
        ]
        photos = locate(self._file, self._images, listed)
        for image, example, photo in zip(images, listed, photos, strict=True):
            self._found.add_photo(photo, example)
            for shape in image.iterchildren(etree.Element):
                self._add(shape, image, photo)
        frames: dict[str, dict[str, Path]] = {}
        for track in self._root.iterfind("track"):
            if (subfolder := self._subfolder(track)) not in frames:
                frames[subfolder] = self._frames(self._images / subfolder, self._split(track))
            for shape in track.xpath("*[@frame and not(@outside = 1)]"):
                name = f"frame_{shape.get('frame'):0>6}"
                self._add(
                    shape, track, frames[subfolder].get(name, self._images / subfolder / name)
                )
        if "tag" in self._others and len(self._found.boxes) == count:
            raise UserError(
                f"{self._file} is CVAT XML with tags for whole photos, and no boxes. Export the "
                "data as ImageNet, which gives a folder for each class."
            )
        if self._others:
            _log.warning("Passing over CVAT's shapes of the kinds %s.", some(self._others))

    def _subfolder(self, node: etree._Element) -> str:
        """A project has a folder for each subset, and a task does not."""
        subset = node.get("subset", "")
        return f"{subset}/" if subset and (self._images / subset).is_dir() else ""

    def _split(self, node: etree._Element) -> str:
        subset = node.get("subset") or self._root.findtext("meta/*/subset", "")
        return split_of(self._name) or split_of(subset)

    def _frames(self, folder: Path, split: str) -> dict[str, Path]:
        """Tracks know frames by number alone, so the files must have the names that CVAT gave."""
        photos = (folder / name for name in images_in(folder))
        frames = {photo.stem: photo for photo in photos if re.fullmatch(r"frame_\d+", photo.stem)}
        if not frames:
            raise UserError(
                f'{self._file} is "CVAT for video", but {folder} has no frames such as '
                'frame_000000.png. Export the data as "CVAT for images", and save the images too.'
            )
        for photo in frames.values():
            self._found.add_photo(photo, Example("", "", split))
        return frames

    def _add(self, shape: etree._Element, parent: etree._Element, photo: Path) -> None:
        if (kind := str(shape.tag)) not in _SHAPES:
            self._others[kind] += 1
            return
        found, where = self._found, f"{self._name}, line {shape.sourceline}"
        label, group = (shape.get(key) or parent.get(key) for key in ("label", "group_id"))
        try:
            width, height = (
                float(parent.get(side) or self._root.findtext(f"meta/*/original_size/{side}") or 0)
                for side in ("width", "height")
            )
            corners = _corners(shape, (width, height))
        except ValueError:
            found.problems.append(f"{where}: the {kind} has a place or size that is not a number")
            return
        if not label:
            found.problems.append(f"{where}: the {kind} has no label")
        elif (at := self._grouped.get((photo, label, group))) is not None:
            # Grouped shapes are the parts of one object, as in CVAT's export to COCO.
            points = [c[i : i + 2] for c in (corners, found.boxes[at].corners) for i in (0, 2)]
            found.boxes[at] = found.boxes[at]._replace(corners=around(points))
        else:
            if group not in (None, "0"):
                self._grouped[photo, label, group] = len(found.boxes)
            example = Example("", label, self._split(parent))
            ignored = any(
                is_flag_set(a.get("name", ""), a.text) for a in shape.iterfind("attribute")
            )
            track = f"{self._name} {parent.get('id')}" if parent.tag == "track" else ""
            found.add(Box(example, photo, corners, where, False, (width, height), ignored, track))


def _corners(shape: etree._Element, size: Size) -> Corners:
    def numbers(names: str) -> list[float]:
        return [float(shape.get(name, "")) for name in names.split()]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl ytl xbr ybr")
        return rotated((left, top, right, bottom), degrees, size)
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx cy rx ry")
        return rotated(centred(x, y, 2 * across, 2 * down), degrees, size, is_ellipse=True)
    if shape.tag == "mask":
        left, top, width, height = numbers("left top width height")
        return left, top, left + width, top + height
    return around([*map(float, point.split(","))] for point in shape.get("points", "").split(";"))
