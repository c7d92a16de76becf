"""Running a function over whole photos."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.records.cache import cache_root, scratch_file, writing_to
from pipelines.records.prepared import PreparedData
from pipelines.sources.source import Source
from scaleproof.images.resizing import bounded
from scaleproof.progress import track

_AT_ONCE, _IN_FLIGHT = 2, 32
_SAMPLES, _SAMPLE_SIDE = 32, 224
MOST_SCANNED, MOST_JUDGED = 5000, 600
"""Training and validation photos. A scan is trained anew in each run, so its windows are too."""
_Result = TypeVar("_Result")


def judged_on(data: PreparedData) -> np.ndarray:
    """The positions of the validation photos that judge a scan, evenly spaced."""
    count = data.validation.count
    return np.linspace(0, count - 1, min(count, MOST_JUDGED)).round().astype(int)


def each_photo(
    title: str,
    source: Source,
    channels: int,
    rows: pd.DataFrame,
    work: Callable[[int, np.ndarray], _Result],
) -> Iterator[_Result]:
    """`work(position, pixels)` for each row, in threads."""

    def run(at: int) -> _Result:
        return work(at, bounded(source.load(rows.index[at], channels), scans=True))

    with ThreadPoolExecutor(_AT_ONCE) as pool, track(title, len(rows)) as advance:
        for start in range(0, len(rows), _IN_FLIGHT):
            for result in pool.map(run, range(start, min(start + _IN_FLIGHT, len(rows)))):
                yield result
                advance(1)


def over_photos(
    title: str,
    data: PreparedData,
    rows: pd.DataFrame,
    function: Callable[..., Any],
    *arguments: Sequence[np.ndarray] | np.ndarray,
) -> Iterator[Any]:
    """`function(photo, ...)` for each row, as NumPy. Each of `arguments` has a value for each row.

    It is traced once, for a uint8 batch of one photo of any size.
    """
    specs = [tf.TensorSpec.from_tensor(tf.constant(each[0])) for each in arguments]
    run = traced(function, tf.TensorSpec((1, None, None, data.shape[2]), tf.uint8), *specs)

    def work(at: int, pixels: np.ndarray) -> Any:
        return run(pixels[None], *(each[at] for each in arguments))

    return each_photo(title, data.source, data.shape[2], rows, work)


def traced(function: Callable[..., Any], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """`function` as one graph, from arrays to arrays. Threads may share it."""
    graph = tf.function(function, autograph=False).get_concrete_function(*specs)

    def run(*arrays: np.ndarray) -> Any:
        tensors = (tf.constant(each, spec.dtype) for each, spec in zip(arrays, specs, strict=True))
        return tf.nest.map_structure(np.asarray, graph(*tensors))

    return run


def on_disk(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The arrays joined along their first axis, and mapped from a nameless file."""
    with writing_to(cache_root()), scratch_file() as file:
        for part in parts:
            file.write(part.tobytes())
        file.flush()
        if not file.tell():  # an empty file cannot be mapped
            return part
        return np.memmap(file, part.dtype, "r").reshape(-1, *part.shape[1:])


def random_squares(source: Source, channels: int, rows: pd.DataFrame, seed: int) -> np.ndarray:
    """Of some photos, at their own resolution."""
    random, squares = np.random.default_rng(seed), []
    for row in rows.index[:_SAMPLES]:
        photo = source.load(row, channels)
        starts = random.integers(np.maximum(np.array(photo.shape[:2]) - _SAMPLE_SIDE, 1))
        down, across = (start + np.arange(_SAMPLE_SIDE) for start in starts)
        squares.append(photo.take(down, 0, mode="wrap").take(across, 1, mode="wrap"))
    return np.array(squares, "float32")
