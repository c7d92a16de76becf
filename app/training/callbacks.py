"""Keras's callbacks in our own training loop."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import keras

from app.recipes import Recipe
from app.training.schedules import learning_rates
from scaleproof.errors import UserError

_RATE = "The recipe's schedule sets the learning rate, so change that instead."
_UNSUPPORTED = {
    keras.callbacks.LearningRateScheduler: _RATE,
    keras.callbacks.ReduceLROnPlateau: _RATE,
    keras.callbacks.SwapEMAWeights: "No recipe keeps an average of the weights. Leave it out.",
    keras.callbacks.BackupAndRestore: "Give checkpoint_folder, which also keeps the optimizer.",
}

_log = logging.getLogger(__name__)


class Callbacks(keras.callbacks.CallbackList):
    """Has the train and epoch hooks. A callback that needs more is refused at once."""

    def __init__(
        self, callbacks: Sequence[keras.callbacks.Callback], recipe: Recipe, images: int
    ) -> None:
        super().__init__(list(callbacks))
        self._recipe, self._steps = recipe, max(images // recipe.schedule.batch_size, 1)
        self._optimizer = keras.optimizers.SGD(name="schedule")
        self._rate = float(self._optimizer.learning_rate)
        for callback in callbacks:
            _check(callback)
            # Keras reads the direction from compiled metrics, and this model has none.
            monitor = getattr(callback, "monitor", None)
            if monitor in ("accuracy", "val_accuracy") and getattr(callback, "mode", "") == "auto":
                callback.mode = "max"

    @contextmanager
    def attached(self, model: keras.Model, epochs: int) -> Iterator[None]:
        """Give the model a placeholder optimizer, from which callbacks read the step and rate."""
        with ExitStack() as undo:
            if self.callbacks and not hasattr(model, "optimizer"):
                model.optimizer = self._optimizer
                undo.callback(delattr, model, "optimizer")
            self.set_model(model)
            self.set_params({"epochs": epochs, "steps": self._steps, "verbose": 0})
            yield

    def on_epoch_begin(self, epoch: int) -> None:
        self._update_optimizer(epoch, 0)
        super().on_epoch_begin(epoch)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        """Callbacks may add to `logs`. `CallbackList` would give them a copy."""
        self._update_optimizer(epoch, self._steps)
        for callback in self.callbacks:
            callback.on_epoch_end(epoch, logs)

    def _update_optimizer(self, epoch: int, steps_taken: int) -> None:
        if float(self._optimizer.learning_rate) != self._rate:
            raise UserError(f"A callback changed model.optimizer.learning_rate. {_RATE}")
        self._optimizer.iterations.assign(epoch * self._steps + steps_taken)
        schedule = self._recipe.schedule
        if self._recipe.refitting and epoch >= schedule.epochs:
            epoch, schedule = epoch - schedule.epochs, self._recipe.refitting
        self._rate = float(learning_rates(schedule, epoch, self._steps)[max(steps_taken - 1, 0)])
        self._optimizer.learning_rate = self._rate


def _check(callback: keras.callbacks.Callback) -> None:
    name = type(callback).__name__
    for kind, advice in _UNSUPPORTED.items():
        if isinstance(callback, kind):
            raise UserError(f"{name} cannot work with this training loop. {advice}")
    if isinstance(callback, keras.callbacks.ModelCheckpoint) and callback.save_freq != "epoch":
        raise UserError(
            f'{name} would never save: there are no batch hooks. Use save_freq="epoch".'
        )
    if isinstance(callback, keras.callbacks.TensorBoard) and callback.update_freq != "epoch":
        _log.warning("%s gets one point an epoch: there are no batch hooks.", name)
