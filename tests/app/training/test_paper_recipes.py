"""Every `-paper` recipe at its published width: it starts, learns and resumes."""

from dataclasses import replace

import keras
import numpy as np
import pytest

from app.recipes import PRESETS
from app.training import fit, new_model
from app.training.schedules import learning_rates, momentum
from app.workflow import prepare_data
from pipelines.settings import DataSettings

PAPERS = [name for name in PRESETS if name.endswith("-paper")]
LEARNED = 0.9 * np.log(3)
"""A loss well below that of guessing."""


class StopOnceLearned(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        self.model.stop_training = logs["val_loss"] < LEARNED


def test_each_of_the_papers_networks_has_one():
    short = set(PRESETS) - set(PAPERS) - {"plain", "jitter"}
    assert {f"{name}-paper" for name in short} == set(PAPERS)


@pytest.mark.parametrize(
    ("name", "epochs", "rates"),
    [
        ("sfcnn-paper", 100, {0: 1e-2, 3: 1e-2, 4: 1e-3, 49: 1e-3, 50: 1e-4}),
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
def test_it_learns_across_a_resume(name, tiny_npz, tmp_path):
    recipe = PRESETS[name]
    schedule, stop = replace(recipe.schedule, batch_size=12), [StopOnceLearned()]
    if recipe.incremental:  # to the end of a second stage that comes soon
        schedule, stop = replace(schedule, epochs=20, rate_drops=()), []
    recipe = replace(recipe, schedule=schedule)
    data = prepare_data(recipe, DataSettings(str(tiny_npz), image_size=recipe.sizes.smallest))
    options = {"precision": "float32", "checkpoint_folder": tmp_path}
    (first,) = fit(new_model(recipe, data), recipe, data, stop_epoch=1, **options)
    history = fit(new_model(recipe, data), recipe, data, stop_epoch=50, callbacks=stop, **options)
    assert history[0] == first  # with its very seconds
    assert history[-1]["val_loss"] < min(LEARNED, first["val_loss"])
