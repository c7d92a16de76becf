"""Label Studio's regions, in percent of the upright photo, and the tasks of its JSON exports."""

import codecs
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from pipelines.examples import Example
from pipelines.rules import Rules
from pipelines.sources.boxes.annotations import Box
from pipelines.sources.boxes.shapes import around, centred, rotated
from scaleproof.boxes import Corners
from scaleproof.errors import UserError

_REGIONS = re.compile(r'(?s)\[\s*\{(?=.*"(x|points)").*"(\w*labels|original_width)"')
_TASKS = re.compile(rb'(?s)\s*\[\s*\{.*"((rectangle|polygon|ellipse)labels|original_width)"')


class _Region(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    points: list[tuple[float, float]] | None = None
    rotation: float = 0
    original_width: float = 0
    original_height: float = 0
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    labels: list[str] = []
    choices: list[str] = []
    brushlabels: list[str] | None = None


class _Annotation(msgspec.Struct):
    id: int = 0
    result: list[dict[str, Any]] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation]


def holds_regions(cell: str) -> bool:
    return bool(_REGIONS.match(cell))


def boxes_in(
    cells: Iterable[str], example: Example, photo: Path, where: str, rules: Rules
) -> Iterator[Box]:
    """A shape may come several times: bare, with its `Labels`, and with its own `Choices`."""
    shapes: dict[tuple[Corners, int], list[_Region]] = {}
    for cell in cells:
        for number, region in enumerate(
            msgspec.json.decode(cell, type=list[_Region], strict=False)
        ):
            if corners := _corners(region):
                shapes.setdefault((corners, 0 if rules.box_exports else number), []).append(region)
    for (corners, _), regions in shapes.items():
        if not rules.box_exports and (regions[0].rotation % 360 or not regions[0].rectanglelabels):
            raise ValueError("the release that began this run read only upright rectangles")
        names = [r.rectanglelabels + r.polygonlabels + r.ellipselabels + r.labels for r in regions]
        names = [*filter(None, names)] or [region.choices for region in regions if region.choices]
        if not names or any(own[1:] for own in names):
            raise ValueError(f"a region has {'several classes' if names else 'no class'}")
        size = (regions[0].original_width, regions[0].original_height)
        for (name,) in names:
            yield Box(example._replace(label=name), photo, corners, where, True, size)


def _corners(region: _Region) -> Corners | None:
    """In shares of the photo. Key points, and answers about the whole photo, have none."""
    if region.brushlabels is not None:
        raise ValueError("a region is a brush's mask; export those as COCO")
    if region.points:
        return around((x / 100, y / 100) for x, y in region.points)
    if region.height is None and region.radius_y is None:
        return None
    if None in (region.x, region.y) or region.width is region.radius_x is None:
        raise ValueError("a region lacks its x, y or width")
    x, y, width, height = (
        (percent or 0) / 100
        for percent in (
            *(region.x, region.y),
            *(region.radius_x or region.width, region.radius_y or region.height),
        )
    )
    upright = (
        centred(x, y, 2 * width, 2 * height) if region.radius_y else (x, y, x + width, y + height)
    )
    if not region.rotation % 360:
        return upright
    across, down = region.original_width, region.original_height
    if not (across and down):
        raise ValueError("a region is rotated, but has no original_width and original_height")
    x, y, width, height = x * across, y * down, width * across, height * down
    if region.radius_y:
        width, height = 2 * width, 2 * height
    else:  # A rectangle turns clockwise about its first corner.
        cos, sin = (part(math.radians(region.rotation)) for part in (math.cos, math.sin))
        x, y = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
    shape, size = centred(x, y, width, height), (across, down)
    left, top, right, bottom = rotated(
        shape, region.rotation, size, is_ellipse=bool(region.radius_y)
    )
    return left / across, top / down, right / across, bottom / down


def holds_tasks(file: Path) -> bool:
    """Whether this is a JSON or JSON-MIN export with regions in it."""
    return bool(_TASKS.match(file.read_bytes().removeprefix(codecs.BOM_UTF8)))


def flattened(record: dict[str, Any], file: Path) -> dict[str, Any]:
    """A task of the full JSON export as JSON-MIN and CSV have it. Other records stay as they are.

    It takes the annotation that is marked as the truth, or else the newest, and no prediction.
    """
    if not (isinstance(record.get("data"), dict) and "annotations" in record):
        return record
    try:
        task = msgspec.convert(record, _Task, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"Cannot read {file} as Label Studio's JSON: {error}.") from error
    done = [annotation for annotation in task.annotations if not annotation.was_cancelled]
    if not done:
        return task.data | {"annotation_id": ""}
    chosen = max(done, key=lambda annotation: (annotation.ground_truth, annotation.id))
    regions = [
        result["value"] | {key: result[key] for key in result if key.startswith("original_")}
        for result in chosen.result or []
        if isinstance(result.get("value"), dict)
    ]
    return task.data | {"annotation_id": chosen.id, "label": regions or ""}
