"""Training without validation images: a head for each fold, beside the one on every image."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

import keras
import numpy as np

from app.layers.head import Head
from app.training.step import summed_scores
from app.training.stored_features import StoredFeatures
from app.training.trainer import Trainer
from app.training.variables import restore, values_of


class CrossValidatingTrainer(Trainer):
    """For a frozen reader. All heads take turns in one compiled step.

    The folds' heads do not train on second looks, which the final head has aimed.
    """

    inputs: StoredFeatures

    def train_epoch(self, epoch: int) -> dict[str, float]:
        began, _ = time.perf_counter(), self.inputs.views
        preparation = time.perf_counter() - began
        for fold in range(len(self._states)):
            among = np.flatnonzero(self._data.folds != fold)
            with self._as_fold(fold):
                batches = partial(self.inputs.epoch, epoch, None, among)
                self._runner.run(batches, epoch, self.inputs.steps, f"Fold {fold + 1}")
                self._states[fold] = values_of(self._step.variables)
        seconds, logs = time.perf_counter() - began, super().train_epoch(epoch)
        logs["seconds"] += seconds
        logs["preparation"] += preparation
        return logs

    def validate(self) -> dict[str, float]:
        labels = self._data.shuffled_train["label"].to_numpy()
        totals = summed_scores(self.held_out_logits(views=1)[0], labels)
        loss, accuracy = (np.array(totals) / len(labels)).tolist()
        return {"val_loss": loss, "val_accuracy": accuracy}

    def held_out_logits(self, views: int | None = None) -> np.ndarray:
        """(views, training images, classes), each by the head that did not train on it."""
        files, folds = self.inputs.views[:views], self._data.folds
        logits = np.zeros((len(files), len(folds), self._model.classes), "float32")
        for fold in range(len(self._states)):
            own = np.flatnonzero(folds == fold)
            with self._as_fold(fold):
                for view, rows in enumerate(files):
                    logits[view, own] = self._logits(rows.at(own, self._schedule.batch_size))
        return logits

    def fold_head(self, fold: int) -> Head:
        """A float32 copy of the head that did not train on that fold."""
        config = keras.saving.serialize_keras_object(self._model.head)
        head = keras.saving.deserialize_keras_object(config)
        with self._as_fold(fold):
            head.set_weights(self._model.head.get_weights())
        return head

    def state(self) -> list[np.ndarray]:
        return [*(value for state in self._states for value in state), *super().state()]

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        count = len(self._step.variables)
        super().restore(state[len(self._states) * count :], epochs_done)
        for fold in range(len(self._states)):
            self._states[fold] = [*state[fold * count : (fold + 1) * count]]

    @cached_property
    def _states(self) -> list[list[np.ndarray]]:
        return [values_of(self._step.variables)] * (self._data.folds.max() + 1)

    @contextmanager
    def _as_fold(self, fold: int) -> Iterator[None]:
        final = values_of(self._step.variables)
        restore(self._step.variables, self._states[fold])
        self._publish()
        yield
        restore(self._step.variables, final)
        self._publish()
