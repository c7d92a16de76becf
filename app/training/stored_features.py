"""A frozen backbone's features, computed once and read back from disk, a few rows at a time."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO

import keras
import numpy as np
import tensorflow as tf
from rich.filesize import decimal

from app.inference.trained import frozen
from app.models.heads import frozen_part
from app.recipes import Recipe
from app.training.building import build
from app.training.devices import Execution
from app.training.variables import copy_values
from pipelines.atomic import atomic_file, write_text
from pipelines.augment.transforms import augment_batch
from pipelines.errors import UserError
from pipelines.examples import Batch
from pipelines.progress import track
from pipelines.records.batches import ordered_batches
from pipelines.records.cache import (
    cache_key,
    cache_root,
    locked,
    scratch_file,
    unless_read_only,
    writing_to,
)
from pipelines.records.prepared import PreparedData
from pipelines.records.shards import RecordSet, file_sha256
from pipelines.settings import Augmentation

FEATURES_VERSION = 1
"""Part of the cache key. Raise it when the same weights and records should give other features."""
BATCH = 16
_BFLOAT16 = tf.bfloat16.as_numpy_dtype


class FeatureFile:
    """One row for each image: its features in bfloat16, its label, and its box in this view.

    Rows are read, not mapped, so that memory stays flat however large the file is.
    """

    def __init__(self, file: IO[bytes], shape: Sequence[int]) -> None:
        self._file, self.row = file, row_type(shape)

    def read_into(self, rows: np.ndarray, first: int) -> None:
        self._file.seek(first * self.row.itemsize)
        self._file.readinto(rows.view(np.uint8))  # type: ignore[attr-defined]

    def batches(self, count: int, size: int) -> Iterator[Batch]:
        for start in range(0, count, size):
            rows = np.empty(min(size, count - start), self.row)
            self.read_into(rows, start)
            yield as_batch(rows)


def row_type(shape: Sequence[int]) -> np.dtype:
    return np.dtype([("image", "u2", tuple(shape)), ("label", "i8"), ("bounds", "f4", 4)])


def as_batch(rows: np.ndarray) -> Batch:
    """The features stand in for the `image`."""
    return {
        "image": rows["image"].view(_BFLOAT16),
        "label": rows["label"],
        "bounds": rows["bounds"],
    }


class FeatureStore:
    """The features of one model's backbone on one data set. Runs and trials share its files.

    So that they can, the views follow from the records alone, and not from a run's seed.
    """

    def __init__(
        self, model: keras.Model, recipe: Recipe, data: PreparedData, execution: Execution
    ) -> None:
        self._model, self._recipe, self._data, self._execution = model, recipe, data, execution
        self._open = ExitStack()
        backbone = frozen_part(model)
        self.shape = backbone.output_shape[1:]
        # Its answer to a probe stands for all that is not a weight, such as the pixels' scaling.
        probe = np.random.default_rng(0).uniform(0, 255, (1, *data.shape)).astype("float32")
        digest = hashlib.sha256()
        for values in (*backbone.weights, backbone(probe, training=False)):
            digest.update(values.numpy().tobytes())
        facts = (digest.hexdigest(), data.source.fingerprint, execution.precision)
        self._folder = cache_root() / "features" / cache_key(FEATURES_VERSION, *facts)

    def __del__(self) -> None:
        self._open.close()

    def view(self, records: RecordSet, number: int, title: str) -> FeatureFile:
        """View 0 has the images as they are, and every other one its own augmentation."""
        moves = self._recipe.augmentation if number else Augmentation()
        key = cache_key([shard.sha256 for shard in records.shards], number, vars(moves))
        path, size = self._folder / f"{key}.features", self._data.shape[:2]

        def augmented(index: tf.Tensor, batch: Batch) -> Batch:
            return augment_batch(batch, size, moves, tf.stack([number, tf.cast(index, tf.int32)]))

        def batches() -> tf.data.Dataset:
            return ordered_batches(records, BATCH).enumerate().map(augmented).prefetch(1)

        with locked(self._folder), unless_read_only():
            if not _is_whole(path):
                with atomic_file(path) as scratch, scratch.open("wb") as file:
                    self._write(file, batches(), records.count, title)
                write_text(path.with_suffix(".sha256"), file_sha256(path))
            # Once it is open, clearing the cache cannot take it from this run.
            return FeatureFile(self._open.enter_context(path.open("rb")), self.shape)
        return self.for_this_run(batches(), records.count, title)

    def for_this_run(self, batches: Iterable[Batch], count: int, title: str) -> FeatureFile:
        """In a nameless file, which goes when the store does."""
        file = self._open.enter_context(scratch_file())
        with writing_to(cache_root()):
            self._write(file, batches, count, title)
        return FeatureFile(file, self.shape)

    def _write(self, file: IO[bytes], batches: Iterable[Batch], count: int, title: str) -> None:
        needed, free = count * row_type(self.shape).itemsize, shutil.disk_usage(cache_root()).free
        if needed > free:
            raise UserError(
                f"A view's features need {decimal(needed)}, and {cache_root()} has {decimal(free)} "
                "free. Set SCALEPROOF_CACHE to a larger disk, or give a smaller --image-size or "
                "--no-store-features. For tiny images, use --backbone none."
            )
        with track(title, count) as advance:
            for batch in batches:
                rows = np.zeros(len(batch["label"]), row_type(self.shape))
                rows["image"] = self._features(batch["image"]).numpy().view("u2")
                rows["label"], rows["bounds"] = batch["label"], batch.get("bounds", 0)
                file.write(rows.data)
                advance(len(rows))
        file.flush()

    @cached_property
    def _features(self) -> tf.types.experimental.PolymorphicFunction:
        working = self._model
        if self._execution.precision != "float32":
            working = build(self._recipe, self._data, 0, self._execution.policy)
            copy_values(self._model.variables, working.variables)
        forward = frozen(frozen_part(working), BATCH, named=False)
        return tf.function(
            lambda images: tf.cast(forward(images), tf.bfloat16),
            input_signature=[tf.TensorSpec((None, *self._data.shape))],
            autograph=False,
        )


def _is_whole(path: Path) -> bool:
    checksum = path.with_suffix(".sha256")
    return (
        path.is_file()
        and checksum.is_file()
        and checksum.read_bytes() == file_sha256(path).encode()
    )
