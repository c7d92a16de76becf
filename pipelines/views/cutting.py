"""Windows cut from photos around their boxes, by transforms from dict to dict."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pipelines.augment.surroundings import surroundings
from pipelines.examples import Batch
from pipelines.sources.source import Source
from pipelines.views import scenes
from pipelines.views.protocols import View
from scaleproof.shapes import Shape

_GREY = 128


def crop(example: Batch) -> Batch:
    """Copy the `window` out of the `image`, and move the `box` with it."""
    left, top, right, bottom = example["window"]
    image = example["image"][top:bottom, left:right].copy()
    return example | {"image": image, "box": example["box"] - (left, top, left, top)}


def paint_out(example: Batch) -> Batch:
    """Fill the `box` with grey, in place."""
    left, top = np.floor(example["box"][:2]).clip(min=0).astype(int)
    right, bottom = np.ceil(example["box"][2:]).astype(int)
    example["image"][top:bottom, left:right] = _GREY
    return example


_TRANSFORMS = {"painted-out": (crop, paint_out), "surroundings": (surroundings,)}


def cut(
    source: Source, rows: pd.DataFrame, shape: Shape, views: Sequence[View] = (View(),)
) -> Source:
    """A source of each row's window for each view, in that order. Load each of them only once."""
    if not source.has_boxes:
        return replace(source, examples=rows)
    windows = np.stack([scenes.windows_of(rows, view) for view in views], axis=1).reshape(-1, 4)
    sizes, boxes = (windows[:, 2:] - windows[:, :2])[:, ::-1], scenes.boxes_of(rows)
    if views[0].fill == "surroundings":
        sizes[:] = shape[:2]
    # Consecutive rows of one photo share a decoded copy, until the last of their windows is cut.
    visits = (rows["digest"] != rows["digest"].shift()).cumsum().to_numpy()
    waiting, locks = np.bincount(visits) * len(views), [threading.Lock() for _ in range(64)]
    decoded: dict[int, np.ndarray] = {}

    def load(number: int, channels: int) -> np.ndarray:
        at, view = number // len(views), views[number % len(views)]
        with locks[(visit := visits[at]) % len(locks)]:
            if visit not in decoded:
                decoded[visit] = source.load(rows.index[at], channels)
            waiting[visit] -= 1
            photo = decoded[visit] if waiting[visit] else decoded.pop(visit)
        example = {"image": photo, "box": boxes[at], "window": windows[number], "size": shape[:2]}
        for transform in _TRANSFORMS.get(view.fill, (crop,)):
            example = transform(example)
        return example["image"]

    return replace(source, examples=pd.DataFrame(sizes, columns=["height", "width"]), load=load)
