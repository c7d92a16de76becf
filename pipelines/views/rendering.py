"""The tf.data pipeline from a source's original pixels to images at the input size."""

from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.errors import UserError
from pipelines.images import MAX_PIXELS
from pipelines.records.batches import untuned
from pipelines.settings import Fit, Shape
from pipelines.sources.source import DECODERS, Source
from pipelines.views.clutter import backdrop_rows, scene
from pipelines.views.cutting import cut
from pipelines.views.geometry import view_images
from pipelines.views.protocols import View

_CHUNK_PIXELS = 2**18
_LARGE_PIXELS = MAX_PIXELS // max(DECODERS, 4)

Size = tuple[int, int]


def render(
    source: Source, rows: pd.DataFrame, shape: Shape, fit: Fit, views: Sequence[View]
) -> Generator[tuple[np.ndarray, ...], None, None]:
    """Yield, for each of these examples, one uint8 image of `shape` per view.

    Each original is decoded once, or twice for clutter, and only a few are in memory at a time.
    An example with a box is shown close up, unless the view is of its scene.
    """
    size = shape[:2]
    if views[0].is_scene or views[0].fill == "surroundings":
        with closing(
            _shown(cut(source, rows, shape, views), shape, fit, [(size, View())])
        ) as shown:
            yield from (tuple(next(shown)[0] for _ in views) for _ in range(len(rows)))
        return
    images = cut(source, rows, shape)
    if all(view.fill != "clutter" for view in views):
        yield from _shown(images, shape, fit, [(size, view) for view in views])
        return
    whole = [(view.zoomed(size), View(keep=view.keep)) for view in views]
    behind = cut(source, backdrop_rows(rows), shape)
    with (
        closing(_shown(images, shape, fit, whole)) as subjects,
        closing(_shown(behind, shape, fit, [(size, View())])) as backdrops,
    ):
        for digest, scaled, (backdrop,) in zip(rows["digest"], subjects, backdrops, strict=True):
            yield tuple(scene(image, backdrop, digest) for image in scaled)


def labelled_batches(
    source: Source, rows: pd.DataFrame, shape: Shape, fit: Fit, size: int = 16
) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
    """A few examples' unscaled images and their labels, without writing records."""
    labels = rows["label"].to_numpy()
    with closing(render(source, rows, shape, fit, [View()])) as images:
        for part in (labels[start : start + size] for start in range(0, len(labels), size)):
            yield np.stack([next(images)[0] for _ in part]), part


def _shown(
    source: Source, shape: Shape, fit: Fit, views: Sequence[tuple[Size, View]]
) -> Generator[tuple[np.ndarray, ...], None, None]:
    """Large photos are shown one at a time, so that they do not add up in memory."""

    def alone(position: int) -> tuple[np.ndarray, ...]:
        original = tf.constant(source.load(position, shape[2])[None])
        return tuple(view_images(original, size, fit, view).numpy()[0] for size, view in views)

    rows = source.examples
    is_large = rows["height"] * rows["width"] > _LARGE_PIXELS
    with closing(_in_parallel(source, rows[~is_large], shape, fit, views)) as others:
        for position, large in is_large.items():
            yield alone(position) if large else next(others)


def _in_parallel(
    source: Source, rows: pd.DataFrame, shape: Shape, fit: Fit, views: Sequence[tuple[Size, View]]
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
        originals = tf.numpy_function(load, [chunk], tf.uint8)
        originals.set_shape((None, None, None, channels))
        return tuple(view_images(originals, size, fit, view) for size, view in views)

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
