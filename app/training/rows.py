"""Training inputs on disk: a file with one fixed-size row for each image."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Self

import numpy as np
import tensorflow as tf
from rich.filesize import decimal

from pipelines.examples import Batch
from pipelines.records.cache import cache_root, scratch_file, writing_to
from scaleproof.errors import UserError
from scaleproof.progress import track

Encoder = Callable[[tf.Tensor], tf.Tensor]
"""From a batch of pixels to what is stored of them."""


class Rows:
    """A row holds the `image` or its features in bfloat16, the `label`, and the box's `bounds`.

    Rows are read, not mapped, so that memory stays flat however large the file is.
    """

    def __init__(self, file: IO[bytes], shape: Sequence[int], count: int) -> None:
        self._file, self.count = file, count
        self.row = np.dtype([("image", "u2", tuple(shape)), ("label", "i8"), ("bounds", "f4", 4)])

    def __del__(self) -> None:
        self._file.close()

    @classmethod
    def temporary(
        cls, shape: Sequence[int], count: int, batches: Iterable[Batch], encode: Encoder, title: str
    ) -> Self:
        """In a nameless file, which goes when these rows do."""
        with writing_to(cache_root()):
            (rows := cls(scratch_file(), shape, count)).write(batches, encode, title)
        return rows

    def write(self, batches: Iterable[Batch], encode: Encoder, title: str) -> None:
        needed, free = self.count * self.row.itemsize, shutil.disk_usage(cache_root()).free
        if needed > free:
            raise UserError(
                f"Stored training inputs need {decimal(needed)}, and {cache_root()} has "
                f"{decimal(free)} free. Set SCALEPROOF_CACHE to a larger disk, or give a smaller "
                "--image-size or, on a frozen backbone, --no-store-features. For tiny images, use "
                "--backbone none."
            )
        with track(title, self.count) as advance:
            for batch in batches:
                rows = np.zeros(len(batch["label"]), self.row)
                rows["image"] = tf.cast(encode(batch["image"]), tf.bfloat16).numpy().view("u2")
                rows["label"], rows["bounds"] = batch["label"], batch.get("bounds", 0)
                self._file.write(rows.data)
                advance(len(rows))
        self._file.flush()

    def read_into(self, rows: np.ndarray, first: int) -> None:
        self._file.seek(first * self.row.itemsize)
        self._file.readinto(rows.view(np.uint8))  # type: ignore[attr-defined]

    def in_order(self, size: int) -> Iterator[Batch]:
        for start in range(0, self.count, size):
            self.read_into(rows := np.empty(min(size, self.count - start), self.row), start)
            yield _as_batch(rows)

    def at(self, places: np.ndarray, size: int) -> Iterator[Batch]:
        for start in range(0, len(places), size):
            part = places[start : start + size]
            yield _gathered([self] * len(part), part)


def picked(files: Sequence[Rows], choices: np.ndarray, order: np.ndarray) -> tf.data.Dataset:
    """A batch for each line of `order` (steps, size). Image i is read from `files[choices[i]]`."""

    def read(images: np.ndarray) -> list[np.ndarray]:
        return [*_gathered([files[each] for each in choices[images]], images).values()]

    def load(images: tf.Tensor) -> Batch:
        row, size = files[0].row, order.shape[1]
        values = tf.numpy_function(read, [images], [tf.bfloat16, tf.int64, tf.float32])
        named = zip(row.names or (), values, strict=True)
        return {name: tf.ensure_shape(each, (size, *row[name].shape)) for name, each in named}

    return tf.data.Dataset.from_tensor_slices(order).map(load)


def _gathered(files: Sequence[Rows], places: np.ndarray) -> Batch:
    """One row from each of the files."""
    rows = np.empty(len(places), files[0].row)
    for at, (file, place) in enumerate(zip(files, places, strict=True)):
        file.read_into(rows[at : at + 1], place)
    return _as_batch(rows)


def _as_batch(rows: np.ndarray) -> Batch:
    image = rows["image"].view(tf.bfloat16.as_numpy_dtype)
    return {"image": image, "label": rows["label"], "bounds": rows["bounds"]}
