"""Training inputs on disk, as one row of a fixed size for each image."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
import tensorflow as tf

from app.layers.gradient_histograms import GradientHistograms
from pipelines.examples import Batch
from pipelines.records.cache import cache_root, require_room
from pipelines.sources.spool import Spool
from pipelines.thumbnails import BASELINE_SIDE
from scaleproof.progress import track

Encoder = Callable[[tf.Tensor], tf.Tensor]
"""From a batch of pixels to what is stored of them."""

_BFLOAT16 = tf.bfloat16.as_numpy_dtype
_LEVELS = 15
_FEWEST_TO_QUANTIZE = 8192
"""Values in a row. A smaller one is no larger than its other fields."""


@dataclass(frozen=True)
class RowFormat:
    """A row holds an `image` or its features in bfloat16, and the `bounds` of its box.

    If it is `compact`, tokens take 4 bits a value, between each channel's least and greatest value
    in that image. The first token, which may be the class token, stays in bfloat16.
    If it is `described`, it also has the image's gradient `histograms` and a `thumbnail`, so that
    the linear readers and the baselines need not decode the photo.
    """

    shape: tuple[int, ...]
    compact: bool = False
    described: bool = False

    @cached_property
    def is_quantized(self) -> bool:
        has_tokens = len(self.shape) == 2 and self.shape[0] > 1 and self.shape[1] % 2 == 0
        return self.compact and has_tokens and prod(self.shape) >= _FEWEST_TO_QUANTIZE

    @cached_property
    def dtype(self) -> np.dtype:
        fields: list[tuple] = [("bounds", "<f4", 4)]
        if self.described:
            _, count = GradientHistograms().compute_output_shape((None,))
            fields += [("histograms", "<f2", count), ("thumbnail", "u1", (3, *[BASELINE_SIDE] * 2))]
        if not self.is_quantized:
            return np.dtype([*fields, ("image", "<u2", self.shape)])
        tokens, width = self.shape
        fields += [("first", "<u2", width), ("low", "<f2", width), ("step", "<f2", width)]
        return np.dtype([*fields, ("codes", "u1", (tokens - 1, width // 2))])

    def packed(self, features: tf.Tensor, others: Batch) -> np.ndarray:
        """Rows of the `features`, with those fields that `others` has."""
        rows = np.zeros(len(features), self.dtype)
        for name in others.keys() & {"bounds", "histograms", "thumbnail"}:
            rows[name] = others[name]
        if not self.is_quantized:
            rows["image"] = np.asarray(tf.cast(features, tf.bfloat16)).view("u2")
            return rows
        half = self.shape[1] // 2
        for row, tokens in zip(rows, np.asarray(tf.cast(features, tf.float32)), strict=True):
            row["first"], tokens = tokens[0].astype(_BFLOAT16).view("u2"), tokens[1:]
            row["low"], row["step"] = tokens.min(0), np.ptp(tokens, axis=0) / _LEVELS
            codes = (tokens - row["low"].astype("f4")) / np.maximum(row["step"].astype("f4"), 1e-9)
            codes = np.rint(codes.clip(0, _LEVELS)).astype("u1")
            row["codes"] = codes[:, :half] | codes[:, half:] << 4
        return rows

    def unpacked(self, rows: np.ndarray) -> Batch:
        batch = {"bounds": rows["bounds"]}
        if self.described:
            batch |= {"histograms": rows["histograms"].astype("f4"), "thumbnail": rows["thumbnail"]}
        if not self.is_quantized:
            return batch | {"image": rows["image"].view(_BFLOAT16)}
        features, half = np.empty((len(rows), *self.shape), "f4"), self.shape[1] // 2
        features[:, 0] = rows["first"].view(_BFLOAT16)
        ranges = (rows[name].astype("f4") for name in ("low", "step"))
        # One image at a time, which stays in the processor's cache.
        for tokens, codes, low, step in zip(features[:, 1:], rows["codes"], *ranges, strict=True):
            tokens[:, :half], tokens[:, half:] = codes & _LEVELS, codes >> 4
            tokens *= step
            tokens += low
        return batch | {"image": features}


@dataclass(frozen=True)
class Rows:
    """Batches have the format's fields, and each image's `label`."""

    format: RowFormat
    read: Callable[[np.ndarray], np.ndarray]
    """From positions to their rows."""
    labels: np.ndarray

    @classmethod
    def temporary(
        cls, format: RowFormat, count: int, batches: Iterable[Batch], encode: Encoder, title: str
    ) -> Self:
        """In a nameless file, which goes when these rows do."""
        require_room(cache_root(), count * format.dtype.itemsize, title)
        spool, labels = Spool(), []
        with track(title, count) as advance:
            for batch in batches:
                spool.extend(
                    [row.tobytes() for row in format.packed(encode(batch["image"]), batch)]
                )
                labels.append(batch["label"])
                advance(len(labels[-1]))

        def read(positions: np.ndarray) -> np.ndarray:
            return np.frombuffer(bytearray().join(spool[at] for at in positions), format.dtype)

        return cls(format, read, np.concatenate(labels))

    @property
    def count(self) -> int:
        return len(self.labels)

    def in_order(self, size: int) -> Iterator[Batch]:
        return self.at(np.arange(self.count), size)

    def at(self, positions: np.ndarray, size: int) -> Iterator[Batch]:
        for start in range(0, len(positions), size):
            part = positions[start : start + size]
            yield self.format.unpacked(self.read(part)) | {"label": self.labels[part]}


def picked(files: Sequence[Rows], choices: np.ndarray, order: np.ndarray) -> tf.data.Dataset:
    """A batch for each line of `order` (steps, size). Image i is read from `files[choices[i]]`."""
    format, size = files[0].format, order.shape[1]
    specs = {
        "image": tf.TensorSpec(
            (size, *format.shape), "float32" if format.is_quantized else "bfloat16"
        ),
        "label": tf.TensorSpec((size,), "int64"),
        "bounds": tf.TensorSpec((size, 4)),
    }

    def read(images: np.ndarray) -> list[np.ndarray]:
        rows = np.empty(size, format.dtype)
        for choice in np.unique(choices[images]):
            is_own = choices[images] == choice
            rows[is_own] = files[choice].read(images[is_own])
        batch = format.unpacked(rows) | {"label": files[0].labels[images]}
        return [batch[name] for name in specs]

    def load(images: tf.Tensor) -> Batch:
        values = tf.numpy_function(read, [images], [spec.dtype for spec in specs.values()])
        named = zip(specs.items(), values, strict=True)
        return {name: tf.ensure_shape(each, spec.shape) for (name, spec), each in named}

    return tf.data.Dataset.from_tensor_slices(order).map(load)
