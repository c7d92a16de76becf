"""Pascal VOC: an XML file of boxes for each photo, beside it or in a folder of annotations."""

import math
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from lxml import etree

from pipelines.examples import Example
from pipelines.rules import Rules
from pipelines.sources.boxes.annotations import Annotations, Box, is_flag_set
from pipelines.sources.boxes.shapes import centred, rotated
from pipelines.sources.locating import split_named_in
from pipelines.sources.source import SPLIT_WORDS
from scaleproof.listing import is_image

_KIND_OF_FILE = re.compile(r"annotations?|annots?|labels?|xmls?|(jpeg|png)?images?|imgs?|photos")
MASKS = re.compile(r"(^|/)Segmentation(Class|Object)/")


def find(folder: Path, files: list[str], rules: Rules) -> list[str]:
    """The XML files, unless they are of another kind or only a few among class folders."""
    xmls = [file for file in files if file.lower().endswith(".xml")]
    own_folder = r"(.*/)?(annotations?|labels|xmls?)/" if rules.box_exports else "annotations/"
    in_own_folder = any(re.match(own_folder, file.lower()) for file in xmls)
    if not in_own_folder and len(xmls) * 4 <= sum(map(is_image, files)):
        return []
    tag = b"bndbox" if rules.box_exports else b"<bndbox"
    return xmls if any(tag in (folder / file).read_bytes() for file in xmls) else []


def read(folder: Path, xmls: list[str], files: list[str], rules: Rules) -> Annotations:
    found = Annotations(folder)
    photos = _Photos([file for file in files if is_image(file) and not MASKS.search(file)], xmls)
    splits = {} if rules.box_exports else _earlier_lists(folder, files)
    parser = etree.XMLParser(resolve_entities=False)
    annotated: set[str] = set()
    from_one: list[int] = []
    for xml in xmls:
        name, path = found.name(folder / xml), PurePosixPath(xml)
        try:
            root = etree.fromstring((folder / xml).read_bytes(), parser)
        except etree.XMLSyntaxError as error:
            found.problems.append(f"{name}, line {error.lineno}: {error.msg}")
            annotated.update(photos.of(path, ""))
            continue
        stated = root.findtext("filename", "").strip().replace("\\", "/").rpartition("/")[2]
        matches = photos.of(path, stated)
        annotated.update(matches)
        if len(matches) == 1:
            listed = splits.get((_place(path)[:1], path.stem)) or splits.get(((), path.stem))
            example = Example("", "", listed or split_named_in(str(path.parent)))
            found.add_photo(folder / matches[0], example)
            from_one += _read_objects(root, name, folder / matches[0], example, found, rules)
        elif root.tag == "annotation":
            fault = f"could be any of {', '.join(matches[:3])}" if matches else "is missing"
            found.problems.append(f"{name}: the photo {stated or path.stem} {fault}")
    # labelImg and Label Studio write no file for a photo with no objects.
    splits_by_folder = {photo.parent: example.split for photo, example in found.photos.items()}
    for photo in (folder / file for file in photos.files if file not in annotated):
        if photo.parent in splits_by_folder:
            found.add_photo(photo, Example("", "", splits_by_folder[photo.parent]))
    # VOC counts pixels from 1, and both ends belong to the box. A 0 shows that a tool did not.
    if all(min(found.boxes[at].corners) > 0 for at in from_one):
        for at in from_one:
            left, top, right, bottom = found.boxes[at].corners
            found.boxes[at] = found.boxes[at]._replace(corners=(left - 1, top - 1, right, bottom))
    return found


class _Photos:
    """Finds an XML file's photo: `Annotations/a/1.xml` goes with `JPEGImages/a/1.jpg`."""

    def __init__(self, files: list[str], xmls: list[str]) -> None:
        self.files = files
        places = {_place(PurePosixPath(file)) for file in files}
        self._by_place = any(_place(PurePosixPath(xml)) in places for xml in xmls)
        self._index = defaultdict(list)
        for path in map(PurePosixPath, files):
            self._index[self._key(path, path.stem)].append(str(path))

    def of(self, xml: PurePosixPath, stated: str) -> list[str]:
        # The XML file's own name comes first, since renaming leaves <filename> behind.
        for stem in (xml.stem, PurePosixPath(stated).stem):
            if files := self._index.get(self._key(xml, stem)):
                return [file for file in files if PurePosixPath(file).name == stated] or files
        return []

    def _key(self, path: PurePosixPath, stem: str) -> tuple[str, ...]:
        return (*_place(path), stem) if self._by_place else (split_named_in(str(path.parent)), stem)


def _place(path: PurePosixPath) -> tuple[str, ...]:
    return tuple(part for part in path.parts[:-1] if not _KIND_OF_FILE.fullmatch(part.lower()))


def _earlier_lists(folder: Path, files: list[str]) -> dict[tuple[tuple[str, ...], str], str]:
    """The splits of stored runs, by the data set's folder, such as VOC2007, and the photo."""
    splits: dict[tuple[tuple[str, ...], str], str] = {}
    for file in files:
        match = re.fullmatch(r"(.*/)?ImageSets/(?:Main/)?(\w+)\.txt", file)
        if match and (split := SPLIT_WORDS.get(match[2].lower())):
            above = PurePosixPath(match[1] or "").parts[:1]
            for line in (folder / file).read_text("utf-8-sig", "replace").splitlines():
                name = line.strip().rpartition("/")[2]
                splits[above, PurePosixPath(name).stem if is_image(name) else name] = split
    return splits


def _read_objects(
    root: etree._Element, name: str, photo: Path, example: Example, found: Annotations, rules: Rules
) -> list[int]:
    """Add the boxes, and return the positions in `found` of those that may count pixels from 1."""
    is_cvat = root.findtext("source/annotation") == root.findtext("source/image") == "Unknown"
    counts_from_zero = is_cvat or root.findtext("owner/name") == "Label Studio"
    from_one = []
    for node in root.iterfind("object"):
        where = f"{name}, line {node.sourceline}"
        extras = {a.findtext("name"): a.findtext("value") for a in node.iterfind("attributes/*")}
        try:
            width, height = (float(root.findtext(f"size/{s}") or 0) for s in ("width", "height"))
            if is_rotated := rules.box_exports and node.find("robndbox") is not None:  # roLabelImg
                *place, angle = _numbers(node, "robndbox", "cx cy w h angle")
                corners, degrees = centred(*place), math.degrees(angle)
            else:
                left, top, right, bottom = _numbers(node, "bndbox", "xmin ymin xmax ymax")
                corners = (left, top, right, bottom)
                degrees = float(extras.get("rotation") or 0) if rules.box_exports else 0
        except ValueError:
            found.problems.append(f"{where}: xmin, ymin, xmax, ymax or the size is not a number")
            continue
        if not (label := node.findtext("name", "").strip()):
            found.problems.append(f"{where}: the object has no name")
            continue
        corners = rotated(corners, degrees, (width, height))
        ignored = rules.box_exports and is_flag_set("difficult", node.findtext("difficult"))
        if rules.box_exports and not (counts_from_zero or is_rotated or extras):
            from_one.append(len(found.boxes))
        labelled, track = example._replace(label=label), extras.get("track_id") or ""
        found.add(Box(labelled, photo, corners, where, False, (width, height), ignored, track))
    return from_one


def _numbers(node: etree._Element, box: str, names: str) -> list[float]:
    return [float(node.findtext(f"{box}/{name}", "")) for name in names.split()]
