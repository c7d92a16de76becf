"""Training a classifier of windows on the ones that it gets wrong, drawn anew for each epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from app.models import ImageClassifier
from app.recipes import PRESETS, Schedule
from app.training.building import dtype_policy
from app.training.checkpoints import History
from app.training.cluster import Cluster
from app.training.epochs import EpochRunner
from app.training.loop import fit
from app.training.step import TrainingStep
from app.training.variables import copy_values, restore, values_of
from pipelines.examples import Batch
from pipelines.records.prepared import PreparedData
from pipelines.untuned import untuned

FROM_SCRATCH = Schedule(8, 64, optimizer="muon", learning_rate=0.015, weight_decay=0.06)
_AT_ONCE = 384

Draw = Callable[
    [np.ndarray | None, tuple[int, int], np.random.Generator], tuple[np.ndarray, np.ndarray]
]
"""From each window's probabilities so far, to positions and labels of a size (steps, batch)."""


@dataclass(frozen=True)
class Views:
    """From stored values to what the classifier reads."""

    columns: Callable[[tf.Tensor], tf.Tensor]
    """As in prediction: one or more for each value."""
    augmented: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    """One for each value, given a seed."""


class WindowTrainer:
    """Builds `model`, and trains it on `values` (windows, ...). It has the methods of `Trainer`."""

    def __init__(
        self,
        build: Callable[[], ImageClassifier],
        values: np.ndarray,
        views: Views,
        draw: Draw,
        seed: int,
        policy: str,
    ) -> None:
        keras.utils.set_random_seed(seed)
        self.model = build()
        with dtype_policy(policy):
            self._working = build()
        self._values, self._views, self._draw, self._seed = values, views, draw, seed
        spec = tf.TensorSpec((None, *values.shape[1:]), values.dtype)
        self._forward = tf.function(self._logits, input_signature=[spec], autograph=False)

    def fit(
        self,
        schedule: Schedule,
        steps: int,
        validate: Callable[[], dict[str, float]],
        data: PreparedData,
        folder: Path | None,
    ) -> History:
        """Take about `steps` in all, with checkpoints in `folder`."""
        copy_values(self.model.variables, self._working.variables)
        self._size = (max(steps // schedule.epochs, 1), schedule.batch_size)
        self._step, self._validate = TrainingStep(self._working, schedule), validate
        self._runner = EpochRunner(self._step, schedule, Cluster(tf.distribute.get_strategy()))
        recipe = replace(PRESETS["lenet5"], schedule=schedule)  # `fit` reads only the schedule
        return fit(self.model, recipe, data, checkpoint_folder=folder, trainer=self)

    def logits(self, values: np.ndarray) -> np.ndarray:
        """(..., 1 + classes) under the weights so far, averaged over the columns."""
        flat = values.reshape(-1, *self._values.shape[1:])
        parts = (np.asarray(flat[at : at + _AT_ONCE]) for at in range(0, len(flat), _AT_ONCE))
        found = np.concatenate([*map(self._forward, parts)])
        return found.reshape(*values.shape[: 1 - self._values.ndim], -1)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        def inputs() -> tf.data.Dataset:
            estimates = softmax(self.logits(self._values), axis=-1) if epoch else None
            random = np.random.default_rng([self._seed, epoch])
            positions, labels = self._draw(estimates, self._size, random)
            seeds = random.integers(2**31, size=(len(labels), 2), dtype=np.int32)
            drawn = tf.data.Dataset.from_tensor_slices((positions, labels, seeds))
            return untuned(drawn.map(self._batch).prefetch(2))

        logs = self._runner.run(inputs, epoch, self._size[0], f"Epoch {epoch + 1}")
        copy_values(self._working.variables, self.model.variables)
        return logs

    def validate(self) -> dict[str, float]:
        return self._validate()

    def state(self) -> list[np.ndarray]:
        return values_of(self._step.variables)

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        restore(self._step.variables, state)
        copy_values(self._working.variables, self.model.variables)

    def _logits(self, values: tf.Tensor) -> tf.Tensor:
        each = self.model.look(self._views.columns(values))["logits"]
        return tf.reduce_mean(tf.reshape(each, (tf.shape(values)[0], -1, each.shape[-1])), axis=1)

    def _batch(self, positions: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Batch:
        stored = self._values
        values = tf.numpy_function(lambda at: np.asarray(stored[at]), [positions], stored.dtype)
        values = tf.ensure_shape(values, (self._size[1], *stored.shape[1:]))
        return {"image": self._views.augmented(values, seed), "label": labels}
