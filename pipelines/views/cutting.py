"""The pieces of boxed photos as a source of their own, which decodes each photo once."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pipelines.augment.surroundings import surroundings
from pipelines.settings import Shape
from pipelines.sources.source import Source
from pipelines.views import scenes
from pipelines.views.protocols import View

_GREY = 128


def windows_of(rows: pd.DataFrame, view: View) -> np.ndarray:
    """The part of each photo that a view starts from."""
    return scenes.windows(rows, view.zoom) if view.is_scene else scenes.close_ups(rows)


def pieces(source: Source, rows: pd.DataFrame, views: Sequence[View], shape: Shape) -> Source:
    """An example for each row and view, in that order. Each may be loaded once."""
    windows = np.stack([windows_of(rows, view) for view in views], axis=1).reshape(-1, 4)
    sizes, boxes = (windows[:, 2:] - windows[:, :2])[:, ::-1], scenes.boxes_of(rows)
    if views[0].fill == "surroundings":
        sizes[:] = shape[:2]
    # A photo is kept from its first piece to its last, while its rows follow each other.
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
        if view.fill == "surroundings":
            return surroundings(photo, boxes[at], shape[:2])
        left, top, right, bottom = windows[number]
        piece = photo[top:bottom, left:right].copy()
        if view.fill == "painted-out":
            start = np.floor(boxes[at, :2] - (left, top)).clip(min=0).astype(int)
            stop = np.ceil(boxes[at, 2:] - (left, top)).astype(int)
            piece[start[1] : stop[1], start[0] : stop[0]] = _GREY
        return piece

    return replace(source, examples=pd.DataFrame(sizes, columns=["height", "width"]), load=load)
