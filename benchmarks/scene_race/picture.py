"""The README's picture: a test photo with the scout's box, and the window that it leads to."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from app.evaluation.predictions import SCOUT_COLUMNS, read_predictions
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.views import scenes

_SIDE, _SCALE = 560, 25


def draw_window(answers: Path, data: Path, path: Path) -> None:
    """Of the sharpest windows at 25% that show few objects, the one with the median error."""
    source = open_source(DataSettings(str(data)))
    found = read_predictions(answers).query("protocol == 'scenes' and scale == @_SCALE")
    rows = source.examples.reset_index().set_index("source").loc[found["source"]]
    windows = scenes.windows(rows, _SCALE / 100)
    sides = windows[:, 2:3] - windows[:, :1]
    boxes = found[list(SCOUT_COLUMNS[1:])].to_numpy(float)
    errors = np.abs((scenes.boxes_of(rows) - np.tile(windows[:, :2], 2)) / sides - boxes).sum(1)
    every, photos = scenes.boxes_of(source.examples), source.examples["digest"].to_numpy()
    overlaps = (every[:, :2] < windows[:, None, 2:]) & (every[:, 2:] > windows[:, None, :2])
    in_view = overlaps.all(-1) & (photos == rows["digest"].to_numpy()[:, None])
    few = np.flatnonzero(in_view.sum(1) <= 3)
    sharpest = few[np.argsort(-sides[few, 0], kind="stable")[:11]]
    at = sharpest[np.argsort(errors[sharpest], kind="stable")[len(sharpest) // 2]]

    photo = Image.fromarray(source.load(rows["index"].iloc[at], 3))
    picture = photo.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, tuple(windows[at].tolist()))
    box = boxes[at].reshape(2, 2) * _SIDE
    half = min(np.ptp(box, axis=0).max(), _SIDE / 2)
    centre = box.mean(0).clip(half, _SIDE - half)
    drawing = ImageDraw.Draw(picture)
    drawing.rectangle([*(centre - half), *(centre + half)], outline="white", width=4)
    drawing.rectangle(box.ravel().tolist(), outline="#ffb000", width=4)
    picture.save(path, quality=90)
