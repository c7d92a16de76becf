"""Detection data, in which each box is an example. This module tells the formats apart."""

import logging
from pathlib import Path

from pipelines.listing import files_below
from pipelines.settings import DataSettings
from pipelines.sources.boxes import coco, voc, yolo
from pipelines.sources.boxes.annotations import Annotations
from pipelines.sources.boxes.tables import read_box_tables
from pipelines.sources.flags import TABLE_FLAGS, refuse_flags

_log = logging.getLogger(__name__)


def read_boxes(path: Path, settings: DataSettings) -> Annotations | None:
    """The boxes in a file or a folder, or `None` if it is in none of the formats."""
    is_folder = path.is_dir()
    folder, files = (path, list(files_below(path))) if is_folder else (path.parent, [])
    suffix = "" if is_folder else path.suffix.lower()
    if jsons := [path] if suffix == ".json" else coco.find(folder, files):
        refuse_flags(settings, *TABLE_FLAGS)
        kind, found = "COCO", coco.read(folder, jsons, settings)
    elif yaml := path if suffix in (".yaml", ".yml") else yolo.find_yaml(folder, files):
        refuse_flags(settings, *TABLE_FLAGS, "image_root")
        kind, found = "YOLO", yolo.read_yaml(yaml)
    elif xmls := voc.find(folder, files):
        refuse_flags(settings, *TABLE_FLAGS, "image_root")
        kind, found = "Pascal VOC", voc.read(folder, xmls, files)
    elif yolo.holds_labels(files):
        refuse_flags(settings, *TABLE_FLAGS, "image_root")
        kind, found = "YOLO", yolo.read_folder(folder, files)
    elif tables := [folder / file for file in files if f"/{file}".endswith("/_annotations.csv")]:
        kind, found = "Roboflow CSV", read_box_tables(folder, tables, settings)
    else:
        return None
    _log.info("Reading %s as %s boxes.", path, kind)
    # One split alone, such as COCO's val2017, is all the data that there is to split.
    if len({box.example.split for box in found.boxes}) == 1:
        found.boxes = [box._replace(example=box.example._replace(split="")) for box in found.boxes]
    return found
