"""Pascal VOC: an XML file of boxes for each photo, beside it or in a folder of annotations."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from lxml import etree

from pipelines.examples import Example
from pipelines.listing import is_image
from pipelines.sources.boxes.annotations import Annotations, Box
from pipelines.sources.locating import split_named_in
from pipelines.sources.source import SPLIT_WORDS

_KIND_OF_FILE = re.compile(r"annotations?|annots?|labels?|xmls?|(jpeg|png)?images?|imgs?|photos")
_MASKS = re.compile(r"(^|/)Segmentation(Class|Object)/")


def find(folder: Path, files: list[str]) -> list[str]:
    """The XML files, unless they are of another kind or only a few among class folders."""
    xmls = [file for file in files if file.lower().endswith(".xml")]
    in_own_folder = any(file.lower().startswith("annotations/") for file in xmls)
    if not in_own_folder and len(xmls) * 4 <= sum(map(is_image, files)):
        return []
    return xmls if any(b"<bndbox" in (folder / file).read_bytes() for file in xmls) else []


def read(folder: Path, xmls: list[str], files: list[str]) -> Annotations:
    found = Annotations(folder)
    photos = _Photos([file for file in files if is_image(file) and not _MASKS.search(file)], xmls)
    splits = _listed_splits(folder, files)
    parser = etree.XMLParser(resolve_entities=False)
    annotated = set()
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
            split = listed or split_named_in(str(path.parent))
            _read_objects(root, name, folder / matches[0], split, found)
        elif root.tag == "annotation":
            fault = f"could be any of {', '.join(matches[:3])}" if matches else "is missing"
            found.problems.append(f"{name}: the photo {stated or path.stem} {fault}")
    paired = {folder / file for file in annotated}
    for photo in found.in_annotated_folders([folder / file for file in photos.files], paired):
        if photo not in paired:
            found.problems.append(f"{found.name(photo)}: its XML file is missing")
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


def _listed_splits(folder: Path, files: list[str]) -> dict[tuple[tuple[str, ...], str], str]:
    """By the data set's own folder, such as VOC2007, and the photo's name."""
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
    root: etree._Element, name: str, photo: Path, split: str, found: Annotations
) -> None:
    for node in root.iterfind("object"):
        where = f"{name}, line {node.sourceline}"
        try:
            width, height = (float(root.findtext(f"size/{s}") or 0) for s in ("width", "height"))
            left, top, right, bottom = (
                float(node.findtext(f"bndbox/{side}", ""))
                for side in ("xmin", "ymin", "xmax", "ymax")
            )
        except ValueError:
            found.problems.append(f"{where}: xmin, ymin, xmax, ymax or the size is not a number")
            continue
        if label := node.findtext("name", "").strip():
            example, corners = Example("", label, split), (left, top, right, bottom)
            found.boxes.append(Box(example, photo, corners, where, False, (width, height)))
        else:
            found.problems.append(f"{where}: the object has no name")
