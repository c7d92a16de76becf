"""Refuses boxes that no reader took, so that folder names are never used in their place."""

import re
from pathlib import Path, PurePosixPath

from pipelines.sources.boxes.label_studio import holds_tasks
from pipelines.sources.boxes.yolo_rows import ROW
from pipelines.sources.flags import BY_FOLDER
from scaleproof.errors import UserError
from scaleproof.listing import is_image

_SIGNATURES = {
    "LabelMe": (".json .xml", rb'"imagePath"|<pt>\s*<x>'),
    "VIA": (".json", rb'"shape_attributes"'),
    "Supervisely": (".json", rb'"classTitle"'),
    "Create ML": (".json", rb'"coordinates"\s*:\s*\{[^}]*"width"'),
    "Pascal VOC": (".xml", rb"bndbox>"),
    "YOLO": (".txt", ROW.pattern),
    "KITTI": (".txt", rb"\A\w+( -?[\d.]+){14}"),
    "DOTA": (".txt", rb"(?m)^([\d.]+ ){8}[A-Za-z]"),
    "an unknown": (".json .txt", rb'"(bbox|box2d|bounding_?[bB]ox)(es)?"|\.\w+ (\d+,){4}\d'),
}
_EXPORTED = re.compile(r"annotations\.xml|instances_\w+\.json|.*\.coco\.json")
_PASSED_OVER = re.compile(r"(runs|saved_models)/")


def refuse_unread_boxes(folder: Path, files: list[str]) -> None:
    stems = {PurePosixPath(file).stem for file in files if is_image(file)}
    for path in (PurePosixPath(file) for file in files if not _PASSED_OVER.match(file)):
        if (suffix := path.suffix.lower()) not in (".json", ".xml", ".txt"):
            continue
        if suffix == ".txt" and path.stem not in stems and "annotation" not in path.stem:
            continue
        if suffix == ".json" and holds_tasks(folder / path):
            continue  # It is read as a table.
        data = (folder / path).read_bytes()
        kinds = (
            k for k, (ends, sign) in _SIGNATURES.items() if suffix in ends and re.search(sign, data)
        )
        if fault := _fault(next(kinds, ""), path.name):
            raise UserError(f"{folder / path} {fault}. {BY_FOLDER}")


def _fault(kind: str, name: str) -> str:
    holds = f"holds boxes in {kind} format"
    if kind in ("Pascal VOC", "YOLO"):
        return f"{holds}, but few photos have such a file. Label the others or remove them"
    if kind:
        return f"{holds}, which cannot be read. Convert them to COCO, YOLO or Pascal VOC"
    return "has no boxes. Export the annotations again" if _EXPORTED.fullmatch(name) else ""
