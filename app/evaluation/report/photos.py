"""All that the report shows of whole photos: tables, plots, and pictures of the mistakes."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from app.evaluation.metrics.breakdown import shown_values, title_of
from app.evaluation.metrics.detection import CORNERS, longer_sides
from app.evaluation.metrics.mistakes import OTHER_CORNERS
from app.evaluation.metrics.photos import PhotoScores
from app.evaluation.photo_results import PhotoResults
from app.evaluation.report import photo_display
from app.evaluation.report.sections import numbered
from app.evaluation.report.strips import Picture
from app.evaluation.scoring.columns import OBJECT_PIXELS
from app.reporting.plots import plot_by_value
from app.reporting.style import SCOUT_BOX, TRUE_BOX
from pipelines.sources import Source
from pipelines.views.enlarging import shrunk
from scaleproof.images.flatten import as_image

_MISTAKES, _MOST_PER_PHOTO, _SAMPLES = 16, 3, 4
_SAMPLE_SIZE, _TILE_SIDE = (960, 960), 212
_CONTEXT = 2.0
"""The side of a mistake's picture, divided by the longer side of its boxes."""

Loader = Callable[[int], np.ndarray]


class Tile(NamedTuple):
    picture: Picture
    source: str
    detail: str


def photos_section(folder: Path, results: PhotoResults, source: Source) -> dict[str, Any]:
    """Write the plots, and return what the template needs. `source` has the whole photos."""
    load = lru_cache(1)(lambda photo: source.load(photo, source.channels))
    return {
        "totals": results.objects.drop_duplicates("model").to_dict("records"),
        "breakdowns": [
            _breakdown(results, column, numbered(folder, "photos-recall", number))
            for number, column in enumerate(results.breakdowns)
        ],
        "detectors": [_detector(model, load) for model in results.detectors],
    }


def _breakdown(results: PhotoResults, column: str, path: Path) -> dict[str, Any]:
    own = list(results.breakdowns[column].values())
    table, bins = pd.concat(each.table for each in own), own[0].bins
    table["column"] = "Object size, in pixels" if column == OBJECT_PIXELS else column
    rows = results.objects_by[results.objects_by["column"] == column]
    return {
        "title": title_of(column),
        "is_size": column == OBJECT_PIXELS,
        "plot": plot_by_value(table, shown_values(table), bins.ordered, path, "Objects found"),
        "table": photo_display.recall_for_display(rows),
    }


def _detector(model: PhotoScores, load: Loader) -> dict[str, Any]:
    # Misses from the smallest to the largest, and the most probable false alarms.
    missed = _varied(model.misses)
    missed = missed.iloc[np.argsort(longer_sides(missed), kind="stable")]
    return {
        "name": model.name,
        "classes": photo_display.classes_for_display(model.table),
        "thresholds": photo_display.thresholds_for_display(model.thresholds, model.threshold),
        "samples": _samples(model, load),
        "misses": _tiles(model, _spread(missed, _MISTAKES), load, are_objects=True),
        "miss_causes": model.misses["cause"].value_counts().to_dict(),
        "false_alarms": _tiles(model, _varied(model.false_alarms)[:_MISTAKES], load),
        "alarm_causes": model.false_alarms["cause"].value_counts().to_dict(),
    }


def _varied(rows: pd.DataFrame) -> pd.DataFrame:
    """A few of each photo, so that one crowded photo does not fill the gallery."""
    turns = rows.groupby("photo").cumcount()
    return rows[turns <= max(turns.nsmallest(_MISTAKES).max(), _MOST_PER_PHOTO - 1)]


def _spread(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    return rows.iloc[np.linspace(0, len(rows) - 1, min(len(rows), count)).round().astype(int)]


def _tiles(
    model: PhotoScores, rows: pd.DataFrame, load: Loader, *, are_objects: bool = False
) -> list[Tile]:
    tiles = {}
    sized = rows.assign(pixels=longer_sides(rows))
    for at, row in sized.sort_values("photo").iterrows():  # so that a photo is decoded once
        own, other = row[CORNERS].to_numpy(float), row[OTHER_CORNERS].to_numpy(float)
        picture = _close_up(load(row["photo"]), *((own, other) if are_objects else (other, own)))
        cause = row["cause"]
        if cause == "wrong class":
            other_class = model.class_names[int(row["other_label"])]
            cause = f"{'taken for' if are_objects else 'labelled'} {other_class}"
        elif cause == "below the threshold":
            cause = f"only {row['probability']:.1%}"
        measure = f"{row['pixels']} px" if are_objects else f"{row['probability']:.0%}"
        detail = f"{model.class_names[row['label']]}, {measure}: {cause}"
        tiles[at] = Tile(picture, model.photos["source"][row["photo"]], detail)
    return [tiles[at] for at in rows.index]


def _close_up(pixels: np.ndarray, true: np.ndarray, found: np.ndarray) -> Picture:
    """A labelled box and a found one, either of which may be NaN, among the pixels around them."""
    size, points = np.array(pixels.shape[1::-1]), np.reshape([true, found], (4, 2))
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    sides = np.clip(round(_CONTEXT * (high - low).max()), 1, size)
    left, top = start = np.clip(np.rint((low + high - sides) / 2), 0, size - sides).astype(int)
    part = as_image(pixels[top : top + sides[1], left : left + sides[0]])
    shown = np.maximum(np.rint(sides * _TILE_SIDE / sides.max()), 1).astype(int)
    shares = ((points - start) / sides).reshape(2, 4).clip(0, 1)
    picture = Picture(part.resize(shown.tolist(), Image.Resampling.BICUBIC))
    return picture.with_boxes(*(None if np.isnan(box).any() else box for box in shares))


def _samples(model: PhotoScores, load: Loader) -> list[Tile]:
    """Whole photos with every box, chosen without a look at the answers."""
    with_objects = model.photos[model.photos["boxes"].map(bool)]
    candidates, tiles = model.matches.candidates, []
    found = candidates[candidates["probability"] >= model.threshold]
    photos = _spread(with_objects if len(with_objects) else model.photos, _SAMPLES)
    for photo, row in photos.iterrows():
        image = shrunk(load(photo), _SAMPLE_SIZE).convert("RGB")
        own, factor = found[found["photo"] == photo], image.width / row["width"]
        _outline(image, [each.box for each in row["boxes"]], factor, TRUE_BOX, 3)
        _outline(image, own[CORNERS].to_numpy().tolist(), factor, SCOUT_BOX, 0)
        detail = f"{own['is_hit'].sum():,} of {len(row['boxes']):,} found"
        detail += f", {(~own['is_hit']).sum():,} false"
        tiles.append(Tile(Picture(image), row["source"], detail))
    return tiles


def _outline(image: Image.Image, boxes: Sequence, factor: float, colour: str, margin: int) -> None:
    """The line lies `margin` pixels further out, so that two equal boxes both show."""
    pen, outwards = ImageDraw.Draw(image), np.array([-1, -1, 1, 1]) * (margin + 2)
    for box in boxes:
        pen.rectangle((np.multiply(box, factor) + outwards).tolist(), None, colour, 2)
