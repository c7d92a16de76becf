"""Every `-paper` recipe at its published width: it starts, learns and is restored."""

from dataclasses import replace

import keras
import numpy as np
import pytest

from app.recipes import PRESETS
from app.training import fit, new_model
from app.training.schedules import learning_rates, momentum
from app.workflow import prepare_data
from pipelines.settings import DataSettings

pytestmark = pytest.mark.slow

PAPERS = [name for name in PRESETS if name.endswith("-paper")]
LEARNED = 0.6
"""Guessing gives a third."""


def test_each_of_the_papers_networks_has_one():
    short = set(PRESETS) - set(PAPERS) - {"plain", "jitter", "robust", "sicnn-pooled"}
    assert {f"{name}-paper" for name in short} == set(PAPERS)


@pytest.mark.parametrize(
    ("name", "epochs", "rates"),
    [
        ("sfcnn-paper", 100, {2: 1e-2 * 703 / 1404, 4: 1e-3, 49: 1e-3, 50: 1e-4}),
        ("sicnn-paper", 280, {0: 1e-3, 239: 1e-3, 240: 1e-4, 259: 1e-4, 260: 1e-5}),
        ("maxout-paper", 785, {0: 0.17, 250: 0.17 * 0.505, 500: 0.0017, 784: 0.0017}),
    ],
)
def test_the_rates_are_the_published_ones(name, epochs, rates):
    schedule = PRESETS[name].schedule
    assert schedule.epochs == epochs
    found = {epoch: learning_rates(schedule, epoch, 351)[0] for epoch in rates}
    assert found == pytest.approx(rates)


def test_maxouts_momentum_rises_to_its_final_value():
    found = [momentum(PRESETS["maxout-paper"].schedule, epoch) for epoch in (0, 125, 250, 784)]
    assert found == pytest.approx([0.5, 0.55, 0.6, 0.6])


@pytest.mark.parametrize("name", PAPERS)
def test_it_learns_and_its_checkpoint_restores_it(name, tiny_npz, tmp_path):
    recipe = PRESETS[name]
    schedule, first_stage = replace(recipe.schedule, batch_size=12), 0
    if recipe.incremental:  # so that the second stage comes soon
        schedule = replace(schedule, epochs=30, rate_drops=())
        first_stage = recipe.incremental.stages(schedule.epochs)[0]
    recipe = replace(recipe, schedule=schedule)
    data = prepare_data(recipe, DataSettings(str(tiny_npz), image_size=recipe.sizes.smallest))
    options = {"precision": "float32", "checkpoint_folder": tmp_path}

    def stop_once_learned(epoch, logs):
        model.stop_training = epoch >= max(first_stage, 1) and logs["val_accuracy"] > LEARNED

    model = new_model(recipe, data)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=stop_once_learned)]
    history = fit(model, recipe, data, stop_epoch=60, callbacks=callbacks, **options)
    assert history[-1]["val_accuracy"] > LEARNED
    assert history[-1]["val_loss"] < history[0]["val_loss"]

    # The checkpoint says that training has stopped, so this only restores it.
    resumed = new_model(recipe, data)
    assert fit(resumed, recipe, data, **options) == history
    np.testing.assert_equal(resumed.get_weights(), model.get_weights())
