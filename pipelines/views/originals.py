"""A protocol's views with their original pixels, for models that look closer at those.

They are cut as they are needed: as records, they would take many times the photos' own space.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pipelines.settings import Fit, Shape
from pipelines.sources.source import Source
from pipelines.views.clutter import backdrop_rows, scene
from pipelines.views.cutting import pieces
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
    """For each of the `chosen` rows, a uint8 image for each view. The rest may lend backdrops.

    Fitted to `shape`, each is what `render` gives.
    """
    if views[0].is_scene:
        windows = _loaded(source, rows[chosen], shape, views)
        yield from ([next(windows) for _ in views] for _ in range(chosen.sum()))
        return
    photos = _loaded(source, rows[chosen], shape)
    backdrops = _loaded(source, backdrop_rows(rows)[chosen], shape)
    for digest, photo in zip(rows["digest"][chosen], photos, strict=True):
        size = canvas(photo.shape[:2], shape, fit)
        if all(view.fill != "clutter" for view in views):
            yield [photo if _is_plain(view) else _shown(photo, size, fit, view) for view in views]
            continue
        backdrop = _shown(next(backdrops), size, fit, View())
        whole = (_shown(photo, view.zoomed(size), fit, View(keep=view.keep)) for view in views)
        yield [scene(image, backdrop, digest) for image in whole]


def _loaded(
    source: Source, rows: pd.DataFrame, shape: Shape, views: Sequence[View] = (View(),)
) -> Iterator[np.ndarray]:
    """Each row's image or, if it has a box, its piece for each view."""
    if "box" in rows:
        source = pieces(source, rows, views, shape)
        rows = source.examples
    return (bounded(source.load(position, shape[2])) for position in rows.index)


def _is_plain(view: View) -> bool:
    return view.zoom == view.keep == 1


def _shown(photo: np.ndarray, size: tuple[int, int], fit: Fit, view: View) -> np.ndarray:
    return view_images(photo[None], size, fit, view).numpy()[0]
