"""`fit` on real records, with a small network that has batch statistics and dropout."""

import dataclasses
import gc
import shutil
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from app.recipes import PRESETS, Schedule
from app.training import DivergedError, OutOfMemoryError, building, fit, new_model
from app.training.loop import COLUMNS
from app.training.schedules import learning_rates
from app.workflow import prepare_data
from pipelines.records.batches import ordered_batches
from pipelines.settings import Augmentation, DataSettings
from scaleproof.errors import UserError
from tests.parts import stacked_classifier
from tests.resuming import assert_resumes_exactly

SCHEDULE = Schedule(epochs=3, batch_size=12, learning_rate=0.02)
RECIPE = dataclasses.replace(
    PRESETS["lenet5"], schedule=SCHEDULE, augmentation=Augmentation(mirror=True)
)


def stateful_network(network, task):
    layers = [keras.layers.MaxPooling2D(4), keras.layers.Flatten()]
    layers += [keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dropout(0.2)]
    logits = keras.layers.Dense(task.classes, name="logits")
    return stacked_classifier(task.input_shape, *layers, logits)


@pytest.fixture(scope="module")
def data(tiny_npz):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "build_model", stateful_network)
        yield prepare_data(RECIPE, DataSettings(str(tiny_npz)))


def trained(data, recipe=RECIPE, seed=0, **options):
    model = new_model(recipe, data, seed)
    return model, fit(model, recipe, data, seed=seed, **options)


def same_weights(first, second):
    return all(map(np.array_equal, first.get_weights(), second.get_weights()))


def with_schedule(**changes):
    return dataclasses.replace(RECIPE, schedule=dataclasses.replace(SCHEDULE, **changes))


@pytest.fixture(scope="module")
def unbroken(data):
    return trained(data)


@pytest.fixture(scope="module")
def paused(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paused")
    _, history = trained(data, stop_epoch=1, checkpoint_folder=folder)
    assert len(history) == 1
    return folder


def test_it_learns_and_validates_without_dropout(unbroken, data):
    model, history = unbroken
    assert [tuple(row) for row in history] == [COLUMNS] * 3
    assert history[-1]["val_accuracy"] > 0.9
    batch = next(iter(ordered_batches(data.validation, 100)))
    losses = keras.losses.sparse_categorical_crossentropy(batch["label"], model(batch["image"]))
    assert history[-1]["val_loss"] == pytest.approx(np.mean(losses), abs=1e-5)


def test_a_resumed_training_ends_bit_for_bit_as_an_unbroken_one(unbroken, paused, data, tmp_path):
    folder = shutil.copytree(paused, tmp_path / "checkpoint")
    model, _ = trained(data, checkpoint_folder=folder, history_path=tmp_path / "history.csv")
    assert same_weights(model, unbroken[0])
    written = pd.read_csv(tmp_path / "history.csv")
    assert written["epoch"].tolist() == [1, 2, 3]
    np.testing.assert_allclose(written["loss"], [row["loss"] for row in unbroken[1]], rtol=1e-7)


def test_another_seed_gives_other_weights(unbroken, data):
    assert not same_weights(trained(data, seed=1)[0], unbroken[0])


def test_a_damaged_or_foreign_checkpoint_is_refused(paused, data, tmp_path):
    with pytest.raises(UserError, match="does not fit"):
        trained(data, with_schedule(optimizer="sgd"), checkpoint_folder=paused)
    (tmp_path / "state.npz").write_bytes((paused / "state.npz").read_bytes()[:-200])
    with pytest.raises(UserError, match="damaged"):
        trained(data, checkpoint_folder=tmp_path)


class StopAfterSecond(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["score"] = logs["val_accuracy"] / 2
        self.model.stop_training = epoch == 1


def test_callbacks_add_logs_and_their_stop_outlasts_a_resume(data, tmp_path):
    seen = keras.callbacks.History()
    callbacks = [StopAfterSecond(), seen]
    _, history = trained(data, callbacks=callbacks, start_epoch=1, checkpoint_folder=tmp_path)
    assert [row["epoch"] for row in history] == [2]
    assert seen.history["score"] == [history[0]["score"]] == [history[0]["val_accuracy"] / 2]
    assert trained(data, checkpoint_folder=tmp_path)[1] == history


def points(events, tag):
    return {each.step: float(tf.make_ndarray(each.tensor_proto)) for each in events.Tensors(tag)}


def test_keras_callbacks_work_and_change_nothing(unbroken, data, tmp_path):
    stock = keras.callbacks
    best, weights = tmp_path / "best.keras", tmp_path / "last.weights.h5"
    callbacks = [
        stock.TensorBoard(tmp_path / "plain"),
        stock.TensorBoard(tmp_path / "full", histogram_freq=1, write_steps_per_second=True),
        stock.ModelCheckpoint(best, monitor="val_accuracy", save_best_only=True),
        stock.ModelCheckpoint(weights, save_weights_only=True),
        stock.CSVLogger(tmp_path / "log.csv"),
        stock.EarlyStopping("val_accuracy", patience=5),
        stock.ProgbarLogger(),
        stock.TerminateOnNaN(),
    ]
    model, history = trained(data, callbacks=callbacks)
    assert same_weights(model, unbroken[0])
    assert not hasattr(model, "optimizer")

    losses = [row["loss"] for row in history]
    plain, full = (
        EventAccumulator(f"{tmp_path}/{name}/train").Reload() for name in ("plain", "full")
    )
    assert points(plain, "epoch_loss") == pytest.approx(dict(enumerate(losses)))
    steps = data.train.count // SCHEDULE.batch_size
    assert points(plain, "epoch_learning_rate")[1] == learning_rates(SCHEDULE, 1, steps)[-1]
    assert min(points(full, "epoch_steps_per_second").values()) > 0
    assert len(full.Tensors(f"{model.head.classifier.kernel.path}/histogram")) == 3
    assert pd.read_csv(tmp_path / "log.csv")["loss"].tolist() == pytest.approx(losses)
    assert callbacks[2].best == max(row["val_accuracy"] for row in history)
    (loaded := keras.saving.load_model(best)).load_weights(weights)
    assert same_weights(loaded, model)


class SetsTheRate(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        self.model.optimizer.learning_rate = 0.5


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (keras.callbacks.ReduceLROnPlateau(), "schedule sets the learning rate"),
        (SetsTheRate(), "schedule sets the learning rate"),
        (keras.callbacks.BackupAndRestore("unused"), "checkpoint_folder"),
        (keras.callbacks.ModelCheckpoint("unused.keras", save_freq=5), "would never save"),
    ],
)
def test_a_callback_that_could_do_nothing_is_refused(callback, message, data):
    with pytest.raises(UserError, match=message):
        trained(data, callbacks=[callback])


def test_a_running_tensorboard_gets_each_epoch_once(paused, data, tmp_path):
    options = {"checkpoint_folder": shutil.copytree(paused, tmp_path / "checkpoint")}
    trained(data, stop_epoch=2, tensorboard_folder=tmp_path, **options)
    watching = EventAccumulator(str(tmp_path / "validation")).Reload()
    _, history = trained(data, tensorboard_folder=tmp_path, **options)
    assert [each.step for each in watching.Reload().Tensors("epoch_loss")] == [1, 2, 3]
    expected = {row["epoch"]: row["val_loss"] for row in history}
    assert points(watching, "epoch_loss") == pytest.approx(expected)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.slow
def test_mixed_precision_trains_a_float32_model_and_resumes(precision, unbroken, data, tmp_path):
    model, history = assert_resumes_exactly(RECIPE, data, 2, tmp_path, precision=precision)
    assert {layer.dtype_policy.name for layer in model._flatten_layers()} == {"float32"}
    assert keras.config.dtype_policy().name == "float32"
    assert history[-1]["val_accuracy"] > 0.9
    assert not same_weights(model, unbroken[0])


def test_divergence_gives_advice_and_saves_nothing(data, tmp_path):
    with pytest.raises(DivergedError, match=r"epoch 1.*lower --learning-rate"):
        trained(data, with_schedule(learning_rate=1e30), checkpoint_folder=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_running_out_of_memory_is_its_own_error(data):
    greedy = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: tf.ones([2**28, 2**28]))
    with pytest.raises(OutOfMemoryError, match="--batch-size"):
        trained(data, callbacks=[greedy])


def test_a_training_leaves_no_weights_or_graphs_behind(data, unbroken):
    def graphs():
        gc.collect()
        return sum(type(each).__name__.endswith("FuncGraph") for each in gc.get_objects())

    before = graphs()
    model, _ = trained(data, with_schedule(batch_size=1000), stop_epoch=1)
    weight = weakref.ref(model.weights[0].value)
    del model
    assert graphs() <= before
    assert weight() is None
