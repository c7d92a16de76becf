"""Batches from records: in order for scoring, shuffled and augmented for training."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
import tensorflow as tf

from pipelines.augment.transforms import augment_batch
from pipelines.examples import Batch
from pipelines.records.record_set import RecordSet
from pipelines.settings import Augmentation
from pipelines.untuned import untuned

MEMORY_LIMIT = 512 * 2**20
"""Bytes of training pixels that are kept in memory. A larger set is read on every epoch."""

_BLOCK_BYTES = 2**20


def ordered_batches(
    records: RecordSet, batch_size: int, positions: np.ndarray | None = None
) -> tf.data.Dataset:
    """All records, or those at `positions`, as `Batch`es. The last batch may be short."""
    positions = np.arange(records.count) if positions is None else positions
    places = tf.data.Dataset.range(len(positions)).batch(batch_size)
    return untuned(places.map(_reader(records, positions)).prefetch(2))


def _reader(
    records: RecordSet, positions: np.ndarray, in_memory: bool = False
) -> Callable[[tf.Tensor], Batch]:
    """A function from places in `positions` to their batch."""
    entries = records.stored(positions)
    with tf.device("CPU"):
        fields = {name: tf.constant(values) for name, values in records.columns(positions).items()}
        fields |= {"image": tf.constant(entries.read())} if in_memory else {}

    def read(places: tf.Tensor) -> Batch:
        batch = {name: tf.gather(values, places) for name, values in fields.items()}
        if not in_memory:
            images = tf.numpy_function(lambda at: entries[at].read(), [places], tf.uint8)
            batch["image"] = tf.ensure_shape(images, (None, *records.image_shape))
        return batch

    return read


class TrainingBatches:
    """The batches of every epoch of one run.

    Images are gathered and augmented in blocks of many batches, so that small batches cost no
    more per image than large ones.
    """

    def __init__(
        self,
        records: RecordSet,
        batch_size: int,
        size: tuple[int, int],
        seed: int,
        augmentation: Augmentation,
        *,
        fields: Sequence[str] = ("image", "label"),
        memory_limit: int = MEMORY_LIMIT,
    ) -> None:
        self.batch_size = min(batch_size, records.count)
        self.steps_per_epoch = records.count // self.batch_size
        self._count, self._size, self._seed = records.count, size, seed
        self._augmentation, self._fields = augmentation, fields
        image_bytes = prod(records.image_shape)
        self._block = self.batch_size * max(_BLOCK_BYTES // image_bytes // self.batch_size, 1)
        fits = records.count * image_bytes <= memory_limit
        self._read = _reader(records, np.arange(records.count), in_memory=fits)
        # Traced once: building a pipeline takes as long as many steps of a small network.
        self._pipeline = tf.function(self._build, autograph=False)

    def epoch(self, epoch: int, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """Full batches of the `fields`, a pure function of the seed and the epoch.

        `image` is float32 from 0 to 255, and `placement` says where augmentation has put it.
        With several workers, each reads and augments only its contiguous slice of every batch.
        """
        random = np.random.default_rng([self._seed, epoch])
        seeds = random.integers(2**31, size=2, dtype=np.int32)
        start, stop = (self.batch_size * edge // workers for edge in (worker, worker + 1))
        with tf.device("CPU"):
            order = tf.constant(random.permutation(self._count))
            return untuned(self._pipeline(order, tf.constant(seeds), start, stop))

    def _build(self, order: tf.Tensor, seeds: tf.Tensor, start: int, stop: int) -> tf.data.Dataset:
        def into_batches(number: tf.Tensor, block: tf.Tensor) -> Batch:
            place = tf.range(tf.size(block)) % self.batch_size
            share = (start <= place) & (place < stop)
            batch = self._read(tf.boolean_mask(block, share))
            seed = tf.stack([seeds[0], tf.cast(number, tf.int32)])
            batch = augment_batch(batch, self._size, self._augmentation, seed, share)
            return {
                name: tf.reshape(batch[name], (-1, stop - start, *batch[name].shape[1:]))
                for name in self._fields
            }

        used = order[: self.steps_per_epoch * self.batch_size]
        firsts = tf.data.Dataset.range(0, used.shape[0], self._block)
        blocks = firsts.map(lambda first: used[first : first + self._block])
        batches = blocks.enumerate().map(into_batches).prefetch(2).unbatch()
        return batches.apply(tf.data.experimental.assert_cardinality(self.steps_per_epoch))
