"""A source's images under views: at the input size for records, or at their own resolution."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.sources.source import DECODERS, Source
from pipelines.untuned import untuned
from pipelines.views.clutter import backdrop_rows, on_backdrop
from pipelines.views.cutting import cut
from pipelines.views.fitting import canvas
from pipelines.views.geometry import fit_images, view_array, view_images
from pipelines.views.protocols import View
from scaleproof.errors import UserError
from scaleproof.images import MAX_PIXELS
from scaleproof.images.resizing import bounded, rescaled
from scaleproof.shapes import Fit, Shape

Item = TypeVar("Item")
_CHUNK_PIXELS = 2**18
_LARGE_PIXELS = MAX_PIXELS // max(DECODERS, 4)


def render(
    source: Source,
    rows: pd.DataFrame,
    shape: Shape,
    fit: Fit,
    views: Sequence[View],
    positions: Sequence[int] | np.ndarray | slice = slice(None),
) -> Generator[tuple[np.ndarray, ...], None, None]:
    """Yield, for each of these examples or those at `positions`, a uint8 image of `shape` per view.

    Each original is decoded once, or twice for clutter, and only a few are in memory at a time.
    An example with a box is shown close up, unless the view is of its scene.
    """
    everyone, rows = rows, rows.iloc[positions]
    if views[0].is_scene or views[0].fill == "surroundings":
        with closing(_rendered(cut(source, rows, shape, views), shape, fit)) as windows:
            yield from (tuple(next(windows)[0] for _ in views) for _ in range(len(rows)))
    elif views[0].fill == "clutter":
        backdrops = backdrop_rows(everyone).iloc[positions]
        with (
            closing(_rendered(cut(source, rows, shape), shape, fit, views)) as subjects,
            closing(_rendered(cut(source, backdrops, shape), shape, fit)) as behind,
        ):
            for digest, images, (backdrop,) in zip(rows["digest"], subjects, behind, strict=True):
                yield tuple(on_backdrop(image, backdrop, digest) for image in images)
    else:
        yield from _rendered(cut(source, rows, shape), shape, fit, views)


def originals(
    source: Source,
    rows: pd.DataFrame,
    chosen: np.ndarray,
    shape: Shape,
    fit: Fit,
    views: Sequence[View],
    scans: bool = False,
) -> Iterator[list[np.ndarray]]:
    """As `render` for the `chosen` rows, but not reduced to `shape`. Any row may be a backdrop.

    They are made on demand, since as records they would take many times the photos' disk space.
    For a model that `scans`, a photo's views have its own size and shape.
    """

    def decoded(windows: Source) -> Iterator[np.ndarray]:
        return (windows.load(row, shape[2]) for row in windows.examples.index)

    def loaded(windows: Source) -> Iterator[np.ndarray]:
        return (bounded(pixels, scans) for pixels in decoded(windows))

    def shown(photo: np.ndarray, size: tuple[int, int], view: View) -> np.ndarray:
        size, view = _without_clutter(size, view)
        return view_array(photo[None], size, fit, view)[0]

    if views[0].is_whole:
        for photo in decoded(cut(source, rows[chosen], shape)):
            yield [bounded(rescaled(photo, view.zoom), scans) for view in views]
        return
    if views[0].is_scene:
        windows = loaded(cut(source, rows[chosen], shape, views))
        yield from ([next(windows) for _ in views] for _ in range(chosen.sum()))
        return
    photos = loaded(cut(source, rows[chosen], shape))
    backdrops = loaded(cut(source, backdrop_rows(rows)[chosen], shape))
    for digest, photo in zip(rows["digest"][chosen], photos, strict=True):
        size = photo.shape[:2] if scans else canvas(photo.shape[:2], shape, fit)
        if views[0].fill == "clutter":
            backdrop = shown(next(backdrops), size, View())
            yield [on_backdrop(shown(photo, size, view), backdrop, digest) for view in views]
        else:
            yield [photo if v.zoom == v.keep == 1 else shown(photo, size, v) for v in views]


def prefetched(items: Iterator[list[Item]]) -> Iterator[list[Item]]:
    """Make the next list in a thread, while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(items, None))
        while made := coming.result():
            coming = pool.submit(lambda: next(items, None))
            yield made


def labelled_batches(
    source: Source, rows: pd.DataFrame, shape: Shape, fit: Fit, size: int = 16
) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
    """A few examples' unscaled images and their labels, without writing records."""
    labels = rows["label"].to_numpy()
    with closing(render(source, rows, shape, fit, [View()])) as images:
        for part in (labels[start : start + size] for start in range(0, len(labels), size)):
            yield np.stack([next(images)[0] for _ in part]), part


def _viewed(images: tf.Tensor, size: tuple[int, int], fit: Fit, view: View) -> tf.Tensor:
    if view.is_whole:

        def resampled(photos: np.ndarray) -> np.ndarray:
            return np.stack([rescaled(photo, view.zoom) for photo in photos])

        whole = tf.numpy_function(resampled, [images], tf.uint8)
        return fit_images(tf.ensure_shape(whole, (None, None, None, images.shape[3])), size, fit)
    size, view = _without_clutter(size, view)
    return view_images(images, size, fit, view)


def _without_clutter(size: tuple[int, int], view: View) -> tuple[tuple[int, int], View]:
    """For clutter an image keeps its zoomed size, with no fill or crop."""
    return (view.zoomed(size), View(keep=view.keep)) if view.fill == "clutter" else (size, view)


def _rendered(
    source: Source, shape: Shape, fit: Fit, views: Sequence[View] = (View(),)
) -> Generator[tuple[np.ndarray, ...], None, None]:
    """Large photos are resized one at a time, to bound memory, and the others in parallel."""

    def alone(position: int) -> tuple[np.ndarray, ...]:
        photo = tf.constant(source.load(position, shape[2]))
        return tuple(_viewed(photo[None], shape[:2], fit, view).numpy()[0] for view in views)

    rows = source.examples
    is_large = rows["height"] * rows["width"] > _LARGE_PIXELS
    with closing(_in_parallel(source, rows[~is_large], shape, fit, views)) as others:
        for position, large in is_large.items():
            yield alone(position) if large else next(others)


def _in_parallel(
    source: Source, rows: pd.DataFrame, shape: Shape, fit: Fit, views: Sequence[View]
) -> Generator[tuple[np.ndarray, ...], None, None]:
    height, width, channels = shape
    positions = rows.index.to_numpy()
    bounds = _chunk_bounds(rows, height * width)
    failures: list[UserError] = []

    def load(chunk: int) -> np.ndarray:
        try:
            chosen = positions[bounds[chunk] : bounds[chunk + 1]]
            images = [source.load(position, channels) for position in chosen]
            return images[0][None] if len(images) == 1 else np.stack(images)
        except UserError as error:  # TensorFlow would bury its message in a traceback.
            failures.append(error)
            return np.zeros((1, *shape), np.uint8)

    def show(chunk: tf.Tensor) -> tuple[tf.Tensor, ...]:
        photos = tf.numpy_function(load, [chunk], tf.uint8)
        photos.set_shape((None, None, None, channels))
        return tuple(_viewed(photos, (height, width), fit, view) for view in views)

    chunks = tf.data.Dataset.range(len(bounds) - 1)
    shown = chunks.map(show, num_parallel_calls=DECODERS, deterministic=True)
    # Photos of mixed sizes make chunks of one, which are slow to hand to Python singly.
    regrouped = shown.unbatch().batch(max(_CHUNK_PIXELS // (height * width), 1))
    for batches in untuned(regrouped.prefetch(2)):
        if failures:
            raise failures[0]
        yield from zip(*(batch.numpy() for batch in batches), strict=True)


def _chunk_bounds(rows: pd.DataFrame, output_pixels: int) -> list[int]:
    """Cut the rows into short runs of one size, each of which is resized as a batch."""
    bounds: list[int] = []
    previous, budget = None, 0
    for number, size in enumerate(zip(rows["height"], rows["width"], strict=True)):
        if size != previous or budget <= 0:
            bounds.append(number)
            previous, budget = size, _CHUNK_PIXELS
        budget -= max(size[0] * size[1], output_pixels)
    return [*bounds, len(rows)]
