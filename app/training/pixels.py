"""Augmented images as training inputs."""

from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from app.recipes import Recipe
from app.training.cluster import Cluster
from app.training.rows import RowFormat, Rows, picked
from app.training.second_looks import ONE_IN
from pipelines.examples import Batch
from pipelines.records.batches import TrainingBatches, ordered_batches
from pipelines.records.prepared import PreparedData


class Pixels:
    """Has the methods of `StoredFeatures`. Each worker gets its own slice of every batch."""

    encode = staticmethod(tf.identity)

    def __init__(
        self,
        fields: Sequence[str],
        cluster: Cluster,
        recipe: Recipe,
        data: PreparedData,
        size: int,
        seed: int,
    ) -> None:
        self._data, self._size, self._seed = data, size, seed
        self._place = cluster.worker, cluster.workers
        self._batches = TrainingBatches(
            data.train, size, data.shape[:2], seed, recipe.augmentation, fields=fields
        )
        self.format, self.steps = RowFormat(data.shape), self._batches.steps_per_epoch
        self.second_look_count = data.train.count

    def epoch(self, epoch: int, second_looks: Rows | None) -> tf.data.Dataset:
        batches, (worker, workers) = self._batches.epoch(epoch, *self._place), self._place
        if not second_looks:
            return batches
        places = np.arange(self._size * worker // workers, self._size * (worker + 1) // workers)
        replaced = np.flatnonzero(places % ONE_IN == ONE_IN - 1)
        order = np.random.default_rng([self._seed, epoch, 1]).permutation(second_looks.count)
        order = order[: self.steps * self._size].reshape(self.steps, -1)[:, places[replaced]]

        def mixed(batch: Batch, closer: Batch) -> Batch:
            return {
                name: tf.tensor_scatter_nd_update(
                    values, replaced[:, None], tf.cast(closer[name], values.dtype)
                )
                for name, values in batch.items()
            }

        closer = picked([second_looks], np.zeros(second_looks.count, int), order)
        return tf.data.Dataset.zip(batches, closer).map(mixed)

    def unaugmented(self, count: int) -> Iterable[Batch]:
        return self._data.fitted_train(self._size, np.arange(count))

    def validation(self) -> Iterable[Batch]:
        return ordered_batches(self._data.validation, self._size)
