"""Batches from records: in order for scoring, shuffled and augmented for training."""

from collections.abc import Sequence
from math import prod

import numpy as np
import tensorflow as tf

from pipelines.augment.transforms import augment_batch
from pipelines.examples import RECORDED, Batch
from pipelines.records.shards import RecordSet
from pipelines.settings import Augmentation

MEMORY_LIMIT = 512 * 2**20
"""Bytes of training pixels that are kept in memory. A larger set is streamed on every epoch."""

_WINDOW_BYTES = 32 * 2**20
_SHARDS_AT_ONCE = 16
_BLOCK_BYTES = 2**20


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turn off autotuning, which slows a pipeline's start and end and may grow its buffers."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)


def ordered_batches(records: RecordSet, batch_size: int) -> tf.data.Dataset:
    """Every record as a `Batch`, in the same order at every scale. The last batch may be short."""
    return untuned(records.serialized().batch(batch_size).map(records.parse).prefetch(2))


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
        self._records = records
        self._size = size
        self._seed = seed
        self._augmentation = augmentation
        self._fields = fields
        self._image_bytes = prod(records.image_shape)
        self._block = self.batch_size * max(_BLOCK_BYTES // self._image_bytes // self.batch_size, 1)
        fits = records.count * self._image_bytes <= memory_limit
        self._in_memory = _read_all(records, self._block) if fits else {}
        # Traced once: building a pipeline takes as long as many steps of a small network.
        self._pipeline = tf.function(self._build, autograph=False)

    def epoch(self, epoch: int, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """Full batches of the `fields`, a pure function of the seed and the epoch.

        `image` is float32 from 0 to 255, and `placement` says where augmentation has put it.
        With several workers, each parses and augments only its contiguous slice of every batch.
        """
        random = np.random.default_rng([self._seed, epoch])
        seeds = random.integers(2**31, size=2, dtype=np.int32)
        units = self._records.count if self._in_memory else len(self._records.shards)
        start, stop = (self.batch_size * edge // workers for edge in (worker, worker + 1))
        with tf.device("CPU"):
            order = tf.constant(random.permutation(units))
            return untuned(self._pipeline(order, tf.constant(seeds), start, stop))

    def _build(self, order: tf.Tensor, seeds: tf.Tensor, start: int, stop: int) -> tf.data.Dataset:
        def into_batches(number: tf.Tensor, block: tf.Tensor) -> Batch:
            place = tf.range(tf.size(block)) % self.batch_size
            share = (start <= place) & (place < stop)
            batch = self._load(tf.boolean_mask(block, share))
            seed = tf.stack([seeds[0], tf.cast(number, tf.int32)])
            batch = augment_batch(batch, self._size, self._augmentation, seed, share)
            return {
                name: tf.reshape(batch[name], (-1, stop - start, *batch[name].shape[1:]))
                for name in self._fields
            }

        blocks = self._rows(order) if self._in_memory else self._streamed(order, seeds[1])
        batches = blocks.enumerate().map(into_batches).prefetch(2).unbatch()
        return batches.apply(tf.data.experimental.assert_cardinality(self.steps_per_epoch))

    def _load(self, block: tf.Tensor) -> Batch:
        """From rows in memory, or from serialized records."""
        if self._in_memory:
            return {name: tf.gather(part, block) for name, part in self._in_memory.items()}
        return self._records.parse(block)

    def _rows(self, image_order: tf.Tensor) -> tf.data.Dataset:
        used = image_order[: self.steps_per_epoch * self.batch_size]
        firsts = tf.data.Dataset.range(0, used.shape[0], self._block)
        return firsts.map(lambda first: used[first : first + self._block])

    def _streamed(self, shard_order: tf.Tensor, window_seed: tf.Tensor) -> tf.data.Dataset:
        """Interleave shards in random order, and shuffle within a window of bounded size.

        `Dataset.shuffle` would also depend on TensorFlow's global seed.
        """

        def shuffle(number: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
            seed = tf.stack([window_seed, tf.cast(number, tf.int32)])
            return tf.random.experimental.stateless_shuffle(window, seed)

        shards = tf.data.Dataset.from_tensor_slices(tf.gather(self._records.paths, shard_order))
        serialized = shards.interleave(tf.data.TFRecordDataset, cycle_length=_SHARDS_AT_ONCE)
        windows = serialized.batch(max(_WINDOW_BYTES // self._image_bytes, 2 * self.batch_size))
        shuffled = windows.enumerate().map(shuffle).unbatch()
        return shuffled.take(self.steps_per_epoch * self.batch_size).batch(self._block)


def _read_all(records: RecordSet, batch_size: int) -> Batch:
    """Read the images and the numeric fields of all records into memory."""
    kinds = {name: RECORDED[name] for name in records.fields if RECORDED[name].dtype != "string"}
    arrays = {name: np.empty((records.count, *k.shape), k.dtype) for name, k in kinds.items()}
    arrays["image"] = np.empty((records.count, *records.image_shape), np.uint8)
    for number, batch in enumerate(ordered_batches(records, batch_size)):
        for name, array in arrays.items():
            array[number * batch_size : (number + 1) * batch_size] = batch[name]
    with tf.device("CPU"):
        return {name: tf.constant(array) for name, array in arrays.items()}
