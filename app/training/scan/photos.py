"""Running a function over whole photos."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.progress import track
from pipelines.records.prepared import PreparedData
from pipelines.views.geometry import bounded

_AT_ONCE, _IN_FLIGHT = 2, 32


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
    photo = tf.TensorSpec((1, None, None, data.shape[2]), tf.uint8)
    traced = tf.function(function, autograph=False).get_concrete_function(photo, *specs)

    def run(at: int) -> Any:
        pixels = bounded(data.source.load(rows.index[at], data.shape[2]), scans=True)
        outputs = traced(tf.constant(pixels[None]), *(tf.constant(each[at]) for each in arguments))
        return tf.nest.map_structure(np.asarray, outputs)

    with ThreadPoolExecutor(_AT_ONCE) as pool, track(title, len(rows)) as advance:
        for start in range(0, len(rows), _IN_FLIGHT):
            for outputs in pool.map(run, range(start, min(start + _IN_FLIGHT, len(rows)))):
                yield outputs
                advance(1)
