"""Writing TFRecord files of raw pixels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.atomic import atomic_file
from pipelines.examples import RECORDED

_LISTS = {"string": "bytes_list", "int64": "int64_list", "float32": "float_list"}
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
"""Around each record: its length with a checksum, and its own checksum."""


def write_tfrecords(
    paths: Sequence[Path],
    fields: pd.DataFrame,
    images: Iterator[Sequence[np.ndarray]],
    advance: Callable[[int], None],
) -> list[list[int]]:
    """Write files side by side: `images` yields, for each row of `fields`, one image per path.

    Returns, for each file, the offset of each image's pixels.
    """
    example = tf.train.Example()
    feature = example.features.feature
    pixels = feature["image"].bytes_list.value
    slots = [getattr(feature[name], _LISTS[RECORDED[name].dtype]).value for name in fields]
    offsets: list[list[int]] = [[] for _ in paths]
    ends = [0] * len(paths)
    try:
        with ExitStack() as stack:
            scratches = [stack.enter_context(atomic_file(path)) for path in paths]
            writers = [stack.enter_context(tf.io.TFRecordWriter(str(path))) for path in scratches]
            for values, own in zip(fields.itertuples(index=False), images, strict=True):
                for slot, value in zip(slots, values, strict=True):
                    slot[:] = _as_list(value)
                for at, (writer, image) in enumerate(zip(writers, own, strict=True)):
                    pixels[:] = [raw := image.tobytes()]
                    writer.write(record := example.SerializeToString(deterministic=True))
                    offsets[at].append(ends[at] + _HEADER_BYTES + record.index(raw))
                    ends[at] += _HEADER_BYTES + len(record) + _FOOTER_BYTES
                advance(1)
    except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
        raise OSError(error.message) from error
    return offsets


def _as_list(value: str | int | tuple) -> Sequence:
    if isinstance(value, str):
        return [value.encode()]
    return value if isinstance(value, tuple) else [value]
