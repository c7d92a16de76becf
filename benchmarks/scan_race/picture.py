"""The README's picture: a test photo, and the window that decided its class."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from app.evaluation.predictions import SCOUT_COLUMNS, is_correct, read_predictions

_COLOUR, _INSET, _MARGIN = "#ffd400", 320, 16


def draw_deciding_window(run: Path, photos: Path, label: str, path: Path) -> None:
    """For the right answer of this class that has the median window."""
    rows = read_predictions(run).query("scale == 100 and true_class == @label")
    rows = rows[is_correct(rows)].sort_values(SCOUT_COLUMNS[0])
    row = rows.iloc[len(rows) // 2]
    photo = Image.open(photos / row["source"]).convert("RGB")
    box = row[list(SCOUT_COLUMNS[1:])].to_numpy(float) * np.tile(photo.size, 2)
    window = box + np.array([-1, -1, 1, 1]) * (box[2] - box[0]) / 4
    inset = np.array([0, 0, _INSET, _INSET]) + _MARGIN
    photo.paste(photo.resize((_INSET, _INSET), box=tuple(window)), (_MARGIN, _MARGIN))
    pen = ImageDraw.Draw(photo)
    for corners in (window, inset):
        pen.rectangle(corners.tolist(), outline=_COLOUR, width=3)
    pen.line([*inset[2:], window[0], window[3]], _COLOUR, 2)
    pen.rectangle([_MARGIN, inset[3], inset[2], inset[3] + 44], _COLOUR)
    said = f"{label}, {row['probability']:.0%}"
    pen.text((2 * _MARGIN, inset[3] + 6), said, "black", ImageFont.load_default(28))
    photo.save(path, quality=85)
