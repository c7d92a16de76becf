"""A protocol's views with their original pixels, for models that look closer at those.

They are made on demand, since as records they would take many times the photos' disk space.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pipelines.settings import Fit, Shape
from pipelines.sources.source import Source
from pipelines.views.clutter import backdrop_rows, scene
from pipelines.views.cutting import cut
from pipelines.views.fitting import canvas
from pipelines.views.geometry import bounded, view_images
from pipelines.views.protocols import View


def originals(
    source: Source,
    rows: pd.DataFrame,
    chosen: np.ndarray,
    shape: Shape,
    fit: Fit,
    views: Sequence[View],
) -> Iterator[list[np.ndarray]]:
    """For each of the `chosen` rows, a uint8 image for each view. Any row may be a backdrop.

    Fitted to `shape`, each is what `render` gives.
    """
    if views[0].is_scene:
        windows = _loaded(cut(source, rows[chosen], shape, views), shape)
        yield from ([next(windows) for _ in views] for _ in range(chosen.sum()))
        return
    photos = _loaded(cut(source, rows[chosen], shape), shape)
    backdrops = _loaded(cut(source, backdrop_rows(rows)[chosen], shape), shape)
    for digest, photo in zip(rows["digest"][chosen], photos, strict=True):
        size = canvas(photo.shape[:2], shape, fit)
        if all(view.fill != "clutter" for view in views):
            yield [photo if v.zoom == v.keep == 1 else _shown(photo, size, fit, v) for v in views]
            continue
        backdrop = _shown(next(backdrops), size, fit, View())
        whole = (_shown(photo, view.zoomed(size), fit, View(keep=view.keep)) for view in views)
        yield [scene(image, backdrop, digest) for image in whole]


def _loaded(source: Source, shape: Shape) -> Iterator[np.ndarray]:
    return (bounded(source.load(row, shape[2])) for row in source.examples.index)


def _shown(photo: np.ndarray, size: tuple[int, int], fit: Fit, view: View) -> np.ndarray:
    return view_images(photo[None], size, fit, view).numpy()[0]
