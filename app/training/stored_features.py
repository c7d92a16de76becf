"""A frozen reader's features as training inputs. They are computed once, and read from disk."""

import math
from collections.abc import Iterable
from functools import cached_property, partial

import keras
import numpy as np
import tensorflow as tf

from app.inference.trained import frozen
from app.models.identity import model_sha256
from app.recipes import Recipe
from app.recipes.networks import Pretrained, trunk_of
from app.training.feature_pass import FeaturePass
from app.training.rows import RowFormat, Rows, picked
from app.training.second_looks import BATCH, ONE_IN
from app.training.stored_views import Views, second_look_count, training_views
from pipelines.examples import Batch
from pipelines.records.batches import ordered_batches
from pipelines.records.cache import cache_key, one_at_a_time, require_room
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import RecordSet
from pipelines.records.store import Store
from pipelines.sources.source import Split
from pipelines.untuned import untuned
from scaleproof.cluster import ordered_map
from scaleproof.progress import track

FEATURES_VERSION = 2
"""Part of the cache key. Raise it when the same reader and view should give other features."""
LESS_DISK = " A smaller --image-size needs less. For tiny images, use --backbone none."


class StoredFeatures:
    """An epoch has one of a few augmented views of each image. View 0 is the image as it is.

    Runs, trials and data sets share a backbone's features, so the views do not depend on the
    run's seed. A reader that this run has trained gets only view 0, in a file that is not kept.
    """

    def __init__(
        self, reader: keras.Model, recipe: Recipe, data: PreparedData, size: int, seed: int
    ) -> None:
        self._reader, self._recipe, self._data = reader, recipe, data
        self._size, self._seed, self.steps = size, seed, data.train.count // size
        self._is_shared = isinstance(trunk_of(recipe.network), Pretrained)
        self.format = (
            row_format(reader, data) if self._is_shared else RowFormat(reader.output_shape[1:])
        )
        self.second_look_count = second_look_count(data)
        self._plain: dict[Split, Rows] = {}

    def epoch(
        self, epoch: int, second_looks: Rows | None, among: np.ndarray | None = None
    ) -> tf.data.Dataset:
        """With the places of some images as `among`, those fill the same number of steps."""
        count, files = self._data.train.count, self.views
        turns = np.random.default_rng(self._seed).integers(2**16, size=count) + epoch
        views = turns % len(files)
        if second_looks:
            # If only the first images have one, theirs are used more often.
            period = math.ceil(ONE_IN * second_looks.count / count)
            mixed = np.where(turns % period, (turns - turns // period) % len(files), len(files))
            views = np.where(np.arange(count) < second_looks.count, mixed, views)
            files = [*files, second_looks]
        order = np.random.default_rng([self._seed, epoch]).permutation(
            count if among is None else among
        )
        order = np.resize(order, (self.steps, self._size))
        return untuned(picked(files, views, order).prefetch(1))

    def unaugmented(self, count: int) -> Iterable[Batch]:
        """The first so many training images."""
        records = self._data.train
        first = Views.plain(records).only(np.arange(min(count, records.count)))
        return self._stored(records, [first], "Features")[0].in_order(self._size)

    def validation(self) -> Iterable[Batch]:
        return self.rows("validation").in_order(self._size)

    def rows(self, split: Split, view: int = 0) -> Rows:
        """In the order of the split's records. Only training images have views beyond 0."""
        if view:
            return self.views[view]
        records, title = getattr(self._data, split), f"Features of the {split} split"
        if split not in self._plain and self._is_shared:
            (self._plain[split],) = self._stored(records, [Views.plain(records)], title)
        elif split not in self._plain:
            fitted = ordered_batches(records, BATCH).map(
                partial(self._data.fitted, dtype="float32")
            )
            self._plain[split] = Rows.temporary(
                self.format, records.count, untuned(fitted), self.encode, title
            )
        return self._plain[split]

    @cached_property
    def views(self) -> list[Rows]:
        if not self._is_shared:
            return [self.rows("train")]
        return self._stored(self._data.train, training_views(self._recipe, self._data), "Features")

    @cached_property
    def encode(self) -> tf.types.experimental.PolymorphicFunction:
        """From float32 pixels to features. Nothing else here runs the reader."""
        signature = [tf.TensorSpec((None, *self._data.shape))]
        return tf.function(frozen(self._reader, BATCH), input_signature=signature, autograph=False)

    @cached_property
    def _store(self) -> Store:
        return feature_store(self._reader, self._reader.compute_dtype, self._data)

    def _stored(self, records: RecordSet, views: list[Views], title: str) -> list[Rows]:
        """Compute what the store lacks. A process that wants the same views waits for them."""
        store, wanted = self._store, Views.joined(views)
        with one_at_a_time(store.folder.name.encode() + wanted.keys.tobytes()):
            missing = store.missing(wanted.keys)
            require_room(store.folder, len(missing) * store.entry.itemsize, title, LESS_DISK)
            moves = self._recipe.augmentation
            work = FeaturePass(records, self._data.shape, moves, self.encode, self.format)
            chunks = work.chunks(wanted.only(missing))
            with track(title, len(missing), "views") as advance:
                for chunk, entries in zip(chunks, ordered_map(work.entries, chunks), strict=True):
                    store.put(chunk.keys, entries)
                    advance(len(entries))

        def rows(own: Views) -> Rows:
            entries, labels = store.find(own.keys), records.rows["label"].to_numpy("int64")
            return Rows(self.format, lambda at: entries[at].read(), labels[own.positions])

        return [*map(rows, views)]


def row_format(reader: keras.Model, data: PreparedData) -> RowFormat:
    compact = data.settings.rules.compact_features
    return RowFormat(reader.output_shape[1:], compact, described=True)


def feature_store(reader: keras.Model, precision: str, data: PreparedData) -> Store:
    """That of a pretrained reader, when it computes in that precision."""
    row = row_format(reader, data).dtype
    key = cache_key(FEATURES_VERSION, model_sha256(reader), precision, row.descr)
    return Store(f"features/{key}", row, ".rows")
