"""`fit`: epochs, validation, callbacks and checkpoints.

It stands in for Keras's `fit`, which fails across workers and cannot resume to the same weights.
"""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Literal, Protocol

import keras
import numpy as np
import pandas as pd

from app.layers import convolution_forms
from app.models import ImageClassifier
from app.recipes import Recipe
from app.recipes.networks import stores_features
from app.recipes.settings import Precision
from app.reporting.tables import write_csv
from app.training.building import decided
from app.training.callbacks import Callbacks
from app.training.checkpoints import Checkpoint, History, stored_checkpoint
from app.training.cluster import Cluster, join_cluster
from app.training.cross_validation import CrossValidatingTrainer
from app.training.devices import Execution, Hardware, choose_execution, find_hardware
from app.training.errors import DivergedError, out_of_memory_explained
from app.training.events import write_events
from app.training.incremental import IncrementalTrainer
from app.training.trainer import Trainer, checked_batch_size
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import reading_records

COLUMNS = ("epoch", "loss", "accuracy", "val_loss", "val_accuracy", "seconds", "images_per_second")

_log = logging.getLogger(__name__)


class EpochTrainer(Protocol):
    def train_epoch(self, epoch: int) -> dict[str, float]: ...
    def validate(self) -> dict[str, float]: ...
    def state(self) -> list[np.ndarray]: ...
    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None: ...


@reading_records()
def fit(
    model: ImageClassifier,
    recipe: Recipe,
    data: PreparedData,
    *,
    seed: int = 0,
    precision: Precision | Literal["auto"] = "auto",
    callbacks: Sequence[keras.callbacks.Callback] = (),
    start_epoch: int = 0,
    stop_epoch: int | None = None,
    checkpoint_folder: Path | None = None,
    history_path: Path | None = None,
    tensorboard_folder: Path | None = None,
    trainer: EpochTrainer | None = None,
) -> History:
    """Train `new_model(recipe, data, seed)` in place, and return a row for every epoch so far.

    Args:
        callbacks: Get the train and epoch hooks, on the chief. They may add numbers to the logs
            and set `model.stop_training`. There are no batch hooks: steps never return to Python.
            `model.optimizer` shows them the step and the learning rate, and sets neither.
        start_epoch: Epochs that the model has already had. A checkpoint overrides it.
        stop_epoch: Pause after this many. The learning rate follows the whole schedule, so a
            later call with the same checkpoint folder ends as one unbroken call would. A
            classifier's further epochs come with the schedule's last.
        checkpoint_folder: Where to save after each epoch, and to continue from.
        history_path: A CSV file to keep up to date.
        tensorboard_folder: Where to keep the same rows as TensorBoard's event files.
        trainer: Trains `model` in place of the recipe's own trainer.

    Raises:
        DivergedError, OutOfMemoryError: Both are `UserError`s.
    """
    cluster, recipe = join_cluster(), decided(recipe, data)
    execution = choose_execution(find_hardware(), recipe.hints, precision)
    epochs = recipe.total_epochs
    if stop_epoch is None or stop_epoch >= recipe.schedule.epochs:
        stop_epoch = epochs
    hooks = Callbacks(callbacks if cluster.is_chief else (), recipe, len(data.shuffled_train))

    with out_of_memory_explained(), cluster.watching_peers(), hooks.attached(model, stop_epoch):
        trainer = trainer or new_trainer(model, recipe, data, seed, precision)
        history: History = []
        model.stop_training = False
        if stored := cluster.from_chief(stored_checkpoint(checkpoint_folder)):
            checkpoint = Checkpoint.from_bytes(stored, checkpoint_folder)
            history, model.stop_training = checkpoint.history, checkpoint.stopped
            start_epoch = int(history[-1]["epoch"])
            trainer.restore(checkpoint.values, start_epoch)
            _log.info("Resuming after epoch %d of %d.", start_epoch, epochs)
            if cluster.is_chief:
                write_history(history, history_path, tensorboard_folder)

        hooks.on_train_begin()
        for epoch in range(start_epoch, stop_epoch):
            if model.stop_training:
                break
            started = time.monotonic()
            hooks.on_epoch_begin(epoch)
            logs = trainer.train_epoch(epoch)
            started += logs.pop("preparation")  # left out of the estimate of the time left
            _check_finite([logs["loss"]], epoch, recipe, execution)
            with cluster.together():
                if cluster.is_chief:
                    logs |= trainer.validate()
                    _check_finite(
                        [logs["val_loss"], *model.get_weights()], epoch, recipe, execution
                    )
                    hooks.on_epoch_end(epoch, logs)
                    row = dict.fromkeys(COLUMNS, 0.0) | {name: float(x) for name, x in logs.items()}
                    history.append(row | {"epoch": epoch + 1})
                    if checkpoint_folder is not None:
                        state = Checkpoint(trainer.state(), history, bool(model.stop_training))
                        state.save(checkpoint_folder)
                    write_history(history, history_path, tensorboard_folder)
            history, model.stop_training = cluster.agree((history, bool(model.stop_training)))
            _report(history[-1], epochs, (time.monotonic() - started) * (stop_epoch - epoch - 1))
        hooks.on_train_end(history[-1] if history else {})
    return history


@reading_records()
@out_of_memory_explained()
def new_trainer(
    model: ImageClassifier,
    recipe: Recipe,
    data: PreparedData,
    seed: int,
    precision: Precision | Literal["auto"],
    held: np.ndarray | None = None,
) -> EpochTrainer:
    """The recipe's own, for a recipe that is `decided`. `held` is as in `Trainer`."""
    cluster, hardware = join_cluster(), find_hardware()
    execution = choose_execution(hardware, recipe.hints, precision)
    task = model, recipe, data, seed, execution, cluster
    kind = CrossValidatingTrainer if data.cross_validates else Trainer
    trainer = IncrementalTrainer(*task) if recipe.incremental else kind(*task, held=held)
    _announce(model, recipe, data, hardware, execution, cluster)
    return trainer


def _check_finite(
    values: Sequence[float | np.ndarray], epoch: int, recipe: Recipe, execution: Execution
) -> None:
    if all(np.isfinite(value).all() for value in values):
        return
    advice = f"a lower --learning-rate, such as {recipe.schedule.learning_rate / 10:g}"
    if epoch >= recipe.schedule.epochs:
        advice = "a lower --classifier-learning-rate"
    if execution.precision != "float32":
        advice += ", or with --precision float32"
    raise DivergedError(
        f"Training diverged in epoch {epoch + 1}: the loss became NaN or infinite. "
        f"Train again with {advice}."
    )


def write_history(history: History, path: Path | None, tensorboard_folder: Path | None) -> None:
    if path is not None:
        write_csv(pd.DataFrame(history), path)
    if tensorboard_folder is not None:
        write_events(history, tensorboard_folder)


def _announce(
    model: ImageClassifier,
    recipe: Recipe,
    data: PreparedData,
    hardware: Hardware,
    execution: Execution,
    cluster: Cluster,
) -> None:
    shape = "x".join(map(str, data.shape))
    _log.info(
        f"Training {recipe.name} ({model.count_params():,} parameters) on {data.train.count:,} "
        f"images of {shape} in {len(data.class_names)} classes."
    )
    is_stored = stores_features(recipe.network)
    choices = [execution.precision, "XLA" if execution.xla and not is_stored else "no XLA"]
    on_each_device = checked_batch_size(recipe, data, cluster) // cluster.replicas
    if forms := convolution_forms(model, on_each_device):
        choices.append(f"convolutions {', '.join(forms)}")
    if cluster.replicas > 1:
        replicas = f"{cluster.replicas} replicas under {type(cluster.strategy).__name__}"
        choices.insert(0, "one replica, since features are stored" if is_stored else replicas)
    _log.info("Device: %s; %s.", hardware.name, "; ".join(choices))
    if execution.precision not in ("float32", *hardware.fast_precisions):
        _log.warning("This device emulates %s, which is slower than float32.", execution.precision)


def _report(row: dict[str, float], epochs: int, seconds_left: float) -> None:
    _log.info(
        f"Epoch {row['epoch']}/{epochs}: loss {row['loss']:.3f}, accuracy {row['accuracy']:.1%}, "
        f"validation {row['val_accuracy']:.1%}, {row['images_per_second']:,.0f} images/s, "
        f"{timedelta(seconds=round(seconds_left))} left"
    )
