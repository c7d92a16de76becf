"""A frozen reader's features as training inputs. They are computed once, and read from disk."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from app.inference.trained import frozen
from app.recipes import Recipe
from app.recipes.networks import Pretrained, trunk_of
from app.training.rows import Rows, picked
from app.training.second_looks import BATCH, ONE_IN
from pipelines.atomic import atomic_file, write_text
from pipelines.augment.transforms import augment_batch
from pipelines.examples import Batch
from pipelines.records.batches import ordered_batches, untuned
from pipelines.records.cache import cache_key, cache_root, locked, unless_read_only
from pipelines.records.prepared import PreparedData
from pipelines.records.shards import RecordSet, file_sha256
from pipelines.settings import Augmentation
from pipelines.sources.source import Split

FEATURES_VERSION = 1
"""Part of the cache key. Raise it when the same weights and records should give other features."""
_VIEWS_IN_ALL, _FEWEST_VIEWS, _MOST_VIEWS = 15_000, 2, 4

WithPixels = Iterator[tuple[np.ndarray, np.ndarray]]
"""Batches of stored features, each with the pixels that they were computed from."""


class StoredFeatures:
    """An epoch has one of a few augmented views of each image. View 0 is the image as it is.

    Runs and trials share a backbone's features, so the views do not depend on the run's seed.
    A reader that this run has trained gets only view 0, in a file that is not kept.
    """

    def __init__(
        self, reader: keras.Model, recipe: Recipe, data: PreparedData, size: int, seed: int
    ) -> None:
        self._reader, self._data, self._size, self._seed = reader, data, size, seed
        self._augmentation, self.steps = recipe.augmentation, data.train.count // size
        self.shape, trunk = reader.output_shape[1:], trunk_of(recipe.network)
        self._is_shared, self._view_count = isinstance(trunk, Pretrained), 1
        if isinstance(trunk, Pretrained):
            usual = np.clip(math.ceil(_VIEWS_IN_ALL / data.train.count), _FEWEST_VIEWS, _MOST_VIEWS)
            most = max(recipe.schedule.epochs, _FEWEST_VIEWS)
            self._view_count = min(trunk.views or int(usual), most)

    def epoch(
        self, epoch: int, second_looks: Rows | None, among: np.ndarray | None = None
    ) -> tf.data.Dataset:
        """With the places of some images as `among`, those fill the same number of steps."""
        count, files = self._data.train.count, self.views
        turns = np.random.default_rng(self._seed).integers(2**16, size=count) + epoch
        views = turns % len(files)
        if second_looks:
            views = np.where(turns % ONE_IN, (turns - turns // ONE_IN) % len(files), len(files))
            files = [*files, second_looks]
        order = np.random.default_rng([self._seed, epoch]).permutation(
            count if among is None else among
        )
        order = np.resize(order, (self.steps, self._size))
        return untuned(picked(files, views, order).prefetch(1))

    def unaugmented(self) -> Iterable[Batch]:
        return self._first_view.in_order(self._size)

    def validation(self) -> Iterable[Batch]:
        return self._validation.in_order(self._size)

    def with_pixels(self, split: Split, chosen: np.ndarray, view: int = 0) -> WithPixels:
        """For the training or validation images that the mask has `chosen`."""
        records = self._data.train if split == "train" else self._data.validation
        rows = self.views[view] if split == "train" else self._validation
        keeps = np.split(chosen, range(BATCH, len(chosen), BATCH))
        batches = zip(keeps, rows.in_order(BATCH), self._pixels(records, view), strict=True)
        for keep, stored, shown in batches:
            if keep.any():
                yield stored["image"][keep].astype("float32"), shown["image"].numpy()[keep]

    @cached_property
    def encode(self) -> tf.types.experimental.PolymorphicFunction:
        signature = [tf.TensorSpec((None, *self._data.shape))]
        return tf.function(frozen(self._reader, BATCH), input_signature=signature, autograph=False)

    @cached_property
    def views(self) -> list[Rows]:
        count, records, first = self._view_count, self._data.train, self._first_view
        titles = {number: f"Features, view {number + 1}/{count}" for number in range(1, count)}
        return [first, *(self._view(records, *each) for each in titles.items())]

    @cached_property
    def _first_view(self) -> Rows:
        return self._view(self._data.train, 0, "Features")

    @cached_property
    def _validation(self) -> Rows:
        return self._view(self._data.validation, 0, "Features for validation")

    def _moves(self, number: int) -> Augmentation:
        return self._augmentation if number else Augmentation()

    def _pixels(self, records: RecordSet, number: int) -> tf.data.Dataset:
        moves, size = self._moves(number), self._data.shape[:2]

        def augmented(index: tf.Tensor, batch: Batch) -> Batch:
            return augment_batch(batch, size, moves, tf.stack([number, tf.cast(index, tf.int32)]))

        return ordered_batches(records, BATCH).enumerate().map(augmented).prefetch(1)

    def _view(self, records: RecordSet, number: int, title: str) -> Rows:
        moves, batches = self._moves(number), partial(self._pixels, records, number)
        if self._is_shared:
            key = cache_key([shard.sha256 for shard in records.shards], number, vars(moves))
            path = self._folder / f"{key}.features"
            with locked(self._folder), unless_read_only():
                if not _is_whole(path):
                    with atomic_file(path) as scratch, scratch.open("wb") as file:
                        Rows(file, self.shape, records.count).write(batches(), self.encode, title)
                    write_text(path.with_suffix(".sha256"), file_sha256(path))
                # Once it is open, clearing the cache cannot take it from this run.
                return Rows(path.open("rb"), self.shape, records.count)
        return Rows.temporary(self.shape, records.count, batches(), self.encode, title)

    @cached_property
    def _folder(self) -> Path:
        # The output for a probe covers what is not a weight, such as the pixels' scaling.
        probe = np.random.default_rng(0).uniform(0, 255, (1, *self._data.shape)).astype("float32")
        digest = hashlib.sha256()
        for values in (*self._reader.weights, self._reader(probe, training=False)):
            digest.update(values.numpy().tobytes())
        facts = (digest.hexdigest(), self._data.source.fingerprint, self._reader.compute_dtype)
        return cache_root() / "features" / cache_key(FEATURES_VERSION, *facts)


def _is_whole(path: Path) -> bool:
    checksum = path.with_suffix(".sha256")
    return (
        path.is_file()
        and checksum.is_file()
        and checksum.read_bytes() == file_sha256(path).encode()
    )
