"""inc-1 and inc-2 against the baseline CNN from which they start."""

import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest

from app.recipes import PRESETS, Schedule
from app.recipes.incremental import Refitting
from app.training import fit, new_model
from app.training.rows import Rows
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


CNN, INC1 = small("cnn"), small("sicnn-inc1")
INC2 = small("sicnn-inc2", incremental=Refitting(classifier_epochs=2))


@pytest.fixture(scope="module")
def data(tiny_npz):
    return prepare_data(INC1, DataSettings(str(tiny_npz), image_size=12))


def trained(data, recipe, **options):
    model = new_model(recipe, data)
    return model, fit(model, recipe, data, precision="float32", **options)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    """By recipe: the model, its history, and a folder with the checkpoint of each epoch."""

    def train(recipe):
        folder = tmp_path_factory.mktemp("checkpoints")

        def keep(epoch, _):
            if epoch:
                shutil.copytree(folder / "live", folder / str(epoch))

        keeper = keras.callbacks.LambdaCallback(on_epoch_begin=keep)
        result = trained(data, recipe, callbacks=[keeper], checkpoint_folder=folder / "live")
        keep(recipe.total_epochs, None)
        return *result, folder

    return {recipe.name: train(recipe) for recipe in (CNN, INC1, INC2)}


def resumed(data, recipe, unbroken, epochs_done, folder, **options):
    shutil.copytree(unbroken[recipe.name][2] / str(epochs_done), folder, dirs_exist_ok=True)
    return trained(data, recipe, checkpoint_folder=folder, **options)[0]


def filters(model):
    return model.reader.get_layer("conv_1").get_weights()[0]


def columns_read(model):
    kernels = np.split(model.head.classifier.get_weights()[0], 4)
    return [bool(kernel.any()) for kernel in kernels]


def test_inc1_is_the_cnn_for_half_the_epochs_and_then_refines_all_columns(data, unbroken, tmp_path):
    cnn, half = (resumed(data, each, unbroken, 2, tmp_path, stop_epoch=2) for each in (CNN, INC1))
    np.testing.assert_allclose(half(IMAGES), cnn(IMAGES), atol=1e-5)
    assert columns_read(half) == [False, True, False, False]

    whole, history, _ = unbroken[INC1.name]
    assert [row["epoch"] for row in history] == [1, 2, 3, 4]
    assert all(columns_read(whole))
    assert not np.allclose(filters(whole), filters(cnn))


def test_inc2_computes_each_images_features_once_and_in_float32(
    data, unbroken, tmp_path, monkeypatch
):
    """So that its checkpoints have no loss scale, as those of earlier releases had none."""
    counts, write = [], Rows.temporary
    monkeypatch.setattr(Rows, "temporary", lambda *a: counts.append(a[1]) or write(*a))
    shutil.copytree(unbroken[INC2.name][2] / "4", tmp_path, dirs_exist_ok=True)
    model = new_model(INC2, data)
    fit(model, INC2, data, precision="float16", stop_epoch=4, checkpoint_folder=tmp_path)
    assert counts == [data.train.count, data.validation.count]
    np.testing.assert_equal(model.get_weights(), unbroken[INC2.name][0].get_weights())


def test_inc2_keeps_the_cnns_filters_and_refits_the_classifier(data, unbroken):
    (cnn, before, _), (model, history, _) = unbroken[CNN.name], unbroken[INC2.name]
    assert [row["loss"] for row in history[:4]] == [row["loss"] for row in before]
    assert history[5]["loss"] < history[3]["loss"]
    np.testing.assert_array_equal(filters(model), filters(cnn))
    assert all(columns_read(model))

    batch = next(iter(ordered_batches(data.validation, 100)))
    answers = model(np.float32(batch["image"])).numpy()
    loss = -np.log(answers[range(len(answers)), batch["label"]]).mean()
    assert history[-1]["val_loss"] == pytest.approx(loss, rel=5e-3)  # features are in bfloat16


@pytest.mark.parametrize(("recipe", "stops"), [(INC1, (1, 2, 3)), (INC2, (5, 6))])
def test_a_resume_in_either_stage_or_between_them_changes_nothing(
    recipe, stops, data, unbroken, tmp_path
):
    for stop in stops:
        model = resumed(data, recipe, unbroken, stop, tmp_path)
        np.testing.assert_equal(model.get_weights(), unbroken[recipe.name][0].get_weights())
