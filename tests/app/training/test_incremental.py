"""inc-1 and inc-2 against the baseline CNN from which they start."""

import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest

from app.recipes import PRESETS, Schedule
from app.recipes.incremental import Refitting
from app.training import classifier, fit, new_model
from app.workflow import prepare_data
from pipelines.records.batches import ordered_batches
from pipelines.settings import DataSettings

SCHEDULE = Schedule(epochs=4, batch_size=12, learning_rate=5e-3)
IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 12, 12, 1)).astype(np.float32)


def small(name, **changes):
    network = replace(PRESETS[name].network, widths=(4,), kernel_size=3)
    sizes = (3,) if name == "cnn" else (5, 3)
    network = replace(network, column_sizes=sizes)
    return replace(PRESETS[name], network=network, schedule=SCHEDULE, **changes)


INC1 = small("sicnn-inc1")
INC2 = small("sicnn-inc2", incremental=Refitting(classifier_epochs=2))


@pytest.fixture(scope="module")
def data(tiny_npz):
    return prepare_data(INC1, DataSettings(str(tiny_npz), image_size=12))


def trained(data, recipe, **options):
    model = new_model(recipe, data)
    return model, fit(model, recipe, data, precision="float32", **options)


def filters(model):
    return model.get_layer("conv_1").get_weights()[0]


def columns_read(model):
    kernels = np.split(model.get_layer("logits").get_weights()[0], 4)
    return [bool(kernel.any()) for kernel in kernels]


def test_inc1_is_the_cnn_for_half_the_epochs_and_then_refines_all_columns(data, tmp_path):
    cnn, _ = trained(data, small("cnn"), stop_epoch=2)
    half, _ = trained(data, INC1, stop_epoch=2, checkpoint_folder=tmp_path)
    np.testing.assert_allclose(half(IMAGES), cnn(IMAGES), atol=1e-5)
    assert columns_read(half) == [False, True, False, False]

    whole, history = trained(data, INC1, checkpoint_folder=tmp_path)
    assert [row["epoch"] for row in history] == [1, 2, 3, 4]
    assert all(columns_read(whole))
    assert not np.allclose(filters(whole), filters(cnn))


def test_inc2_keeps_the_cnns_filters_and_computes_each_images_features_once(data, monkeypatch):
    counts, stored = [], classifier._stored_features
    monkeypatch.setattr(
        classifier, "_stored_features", lambda *a: counts.append(a[2]) or stored(*a)
    )
    cnn, before = trained(data, small("cnn"))
    model, history = trained(data, INC2, stop_epoch=SCHEDULE.epochs)
    assert counts == [data.train.count, data.validation.count]
    assert [row["loss"] for row in history[:4]] == [row["loss"] for row in before]
    assert history[5]["loss"] < history[3]["loss"]
    np.testing.assert_array_equal(filters(model), filters(cnn))
    assert all(columns_read(model))

    batch = next(iter(ordered_batches(data.validation, 100)))
    answers = model(np.float32(batch["image"])).numpy()
    loss = -np.log(answers[range(len(answers)), batch["label"]]).mean()
    assert history[-1]["val_loss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize(("recipe", "stops"), [(INC1, (1, 2, 3)), (INC2, (4, 5, 6))])
def test_a_resume_in_either_stage_or_between_them_changes_nothing(recipe, stops, data, tmp_path):
    def keep_checkpoint(epoch, _):
        if epoch:
            shutil.copytree(tmp_path / "live", tmp_path / str(epoch))

    keeper = keras.callbacks.LambdaCallback(on_epoch_begin=keep_checkpoint)
    unbroken, _ = trained(data, recipe, callbacks=[keeper], checkpoint_folder=tmp_path / "live")
    keep_checkpoint(recipe.total_epochs, None)
    for stop in stops:
        resumed, _ = trained(data, recipe, checkpoint_folder=tmp_path / str(stop))
        assert all(map(np.array_equal, resumed.get_weights(), unbroken.get_weights()))
