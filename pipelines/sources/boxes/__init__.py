"""Photos with boxes, as labelling tools export them. This module tells the formats apart."""

import logging
from pathlib import Path

from pipelines.settings import NONE, DataSettings
from pipelines.sources.boxes import coco, cvat, label_studio, voc, yolo, yolo_config
from pipelines.sources.boxes.annotations import Annotations
from pipelines.sources.boxes.tables import read_box_tables
from pipelines.sources.boxes.unread import refuse_unread_boxes
from pipelines.sources.flags import TABLE_FLAGS, refuse_flags
from scaleproof.listing import files_below, is_image
from scaleproof.wording import counted, some

_log = logging.getLogger(__name__)


def read_boxes(path: Path, settings: DataSettings) -> Annotations | None:
    """The boxes in a file or a folder, or `None` if it is in none of the formats."""
    is_folder, rules = path.is_dir(), settings.rules
    if is_folder and settings.label_column == NONE:
        return None
    folder, files = (path, list(files_below(path))) if is_folder else (path.parent, [])
    suffix = "" if is_folder else path.suffix.lower()
    if suffix == ".json" and label_studio.holds_tasks(path):
        return None  # It is read as a table.
    if jsons := [path] if suffix == ".json" else coco.find(folder, files, rules):
        refuse_flags(settings, *TABLE_FLAGS)
        kind, found = "COCO", coco.read(folder, jsons, settings)
    elif configs := (
        [path] if suffix in yolo_config.SUFFIXES else yolo.find_configs(folder, files, rules)
    ):
        refuse_flags(settings, *TABLE_FLAGS, "image_root")
        kind, found = "YOLO", yolo.read(folder, configs, rules)
    elif xmls := voc.find(folder, files, rules):
        refuse_flags(settings, *TABLE_FLAGS, "image_root")
        kind, found = "Pascal VOC", voc.read(folder, xmls, files, rules)
    elif yolo.holds_labels(folder, files, rules):
        refuse_flags(settings, *TABLE_FLAGS, "image_root")
        kind, found = "YOLO", yolo.read(folder, [], rules)
    elif tables := [folder / file for file in files if f"/{file}".endswith("/_annotations.csv")]:
        kind, found = "Roboflow CSV", read_box_tables(folder, tables, settings)
    elif exports := [path] if suffix == ".xml" else rules.box_exports and cvat.find(folder, files):
        refuse_flags(settings, *TABLE_FLAGS)
        kind, found = "CVAT XML", cvat.read(folder, exports, settings)
    else:
        if rules.box_exports:
            refuse_unread_boxes(folder, files)
        return None
    _log.info("Reading %s as %s boxes.", path, kind)
    photos = (folder / file for file in files if is_image(file) and not voc.MASKS.search(file))
    if others := [found.name(photo) for photo in photos if photo not in found.photos]:
        count = counted(len(others), "image")
        _log.warning("Passing over %s that the annotations leave out: %s.", count, some(others, 3))
    # One split alone, such as COCO's val2017, is all the data that there is to split.
    examples = [box.example for box in found.boxes] + [*found.photos.values()] * rules.box_exports
    if len({example.split for example in examples}) == 1:
        found.boxes = [box._replace(example=box.example._replace(split="")) for box in found.boxes]
        found.photos = {photo: each._replace(split="") for photo, each in found.photos.items()}
    return found
