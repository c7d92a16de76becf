"""Batches from records: in order for scoring, shuffled and augmented for training."""

from math import prod

import numpy as np
import tensorflow as tf

from pipelines.augment import augment
from pipelines.records import RecordSet
from pipelines.settings import Augmentation

MEMORY_LIMIT = 512 * 2**20
"""Bytes of training pixels that are kept in memory. A larger set is streamed on every epoch."""

_WINDOW_BYTES = 32 * 2**20
_SHARDS_AT_ONCE = 16
_READ_BUFFER_BYTES = 2**18
_BLOCK_BYTES = 2**20


def ordered_batches(records: RecordSet, batch_size: int) -> tf.data.Dataset:
    """Every record once, as `image`, `label`, `source` and `digest`.

    The order is the same at every scale. The last batch may be short.
    """
    serialized = tf.data.TFRecordDataset(records.paths, buffer_size=_READ_BUFFER_BYTES)
    serialized = serialized.apply(tf.data.experimental.assert_cardinality(records.count))
    return serialized.batch(batch_size).map(records.parse).prefetch(2)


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
        memory_limit: int = MEMORY_LIMIT,
    ) -> None:
        self.batch_size = min(batch_size, records.count)
        self.steps_per_epoch = records.count // self.batch_size
        self._records = records
        self._seed = seed
        self._image_bytes = prod(records.image_shape)
        self._block = self.batch_size * max(_BLOCK_BYTES // self._image_bytes // self.batch_size, 1)
        fits = records.count * self._image_bytes <= memory_limit
        self._in_memory = _read_all(records, self._block) if fits else ()
        # Traced once, instead of once for each epoch's data set.
        self._augment = tf.function(
            lambda images, seed: augment(images, size, augmentation, seed),
            input_signature=[
                tf.TensorSpec((None, *records.image_shape), tf.uint8),
                tf.TensorSpec((2,), tf.int32),
            ],
            autograph=False,
        )

    def epoch(self, epoch: int, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """Full batches of (images from 0 to 255, labels), a pure function of the seed and epoch.

        With several workers, each gets its contiguous slice of every batch.
        """
        random = np.random.default_rng([self._seed, epoch])
        augment_seed = int(random.integers(2**31))
        start, stop = (self.batch_size * edge // workers for edge in (worker, worker + 1))

        def into_batches(number: tf.Tensor, block: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
            images = self._augment(block[0], tf.stack([augment_seed, tf.cast(number, tf.int32)]))
            return tuple(
                tf.reshape(part, (-1, self.batch_size, *part.shape[1:]))[:, start:stop]
                for part in (images, block[1])
            )

        blocks = self._gathered(random) if self._in_memory else self._streamed(random)
        batches = blocks.enumerate().map(into_batches).prefetch(2).unbatch()
        return batches.apply(tf.data.experimental.assert_cardinality(self.steps_per_epoch))

    def _gathered(self, random: np.random.Generator) -> tf.data.Dataset:
        order = random.permutation(self._records.count)[: self.steps_per_epoch * self.batch_size]
        blocks = tf.data.Dataset.from_tensor_slices(order).batch(self._block)
        return blocks.map(lambda rows: tuple(tf.gather(part, rows) for part in self._in_memory))

    def _streamed(self, random: np.random.Generator) -> tf.data.Dataset:
        """Interleave shards in random order, and shuffle within a window of bounded size.

        `Dataset.shuffle` would also depend on TensorFlow's global seed.
        """
        window_seed = int(random.integers(2**31))

        def shuffle(number: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
            seed = tf.stack([window_seed, tf.cast(number, tf.int32)])
            return tf.random.experimental.stateless_shuffle(window, seed)

        def parse(serialized: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            block = self._records.parse(serialized)
            return block["image"], block["label"]

        shards = tf.data.Dataset.from_tensor_slices(random.permutation(self._records.paths))
        serialized = shards.interleave(
            lambda path: tf.data.TFRecordDataset(path, buffer_size=_READ_BUFFER_BYTES),
            cycle_length=_SHARDS_AT_ONCE,
        )
        windows = serialized.batch(max(_WINDOW_BYTES // self._image_bytes, 2 * self.batch_size))
        shuffled = windows.enumerate().map(shuffle).unbatch()
        return shuffled.take(self.steps_per_epoch * self.batch_size).batch(self._block).map(parse)


def _read_all(records: RecordSet, batch_size: int) -> tuple[tf.Tensor, ...]:
    images = np.empty((records.count, *records.image_shape), np.uint8)
    labels = np.empty(records.count, np.int64)
    for number, batch in enumerate(ordered_batches(records, batch_size)):
        rows = slice(number * batch_size, (number + 1) * batch_size)
        images[rows], labels[rows] = batch["image"], batch["label"]
    with tf.device("CPU"):
        return tf.constant(images), tf.constant(labels)
