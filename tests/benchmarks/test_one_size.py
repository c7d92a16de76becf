"""The JAX benchmark against the product's own views and training step."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from app.training import TrainingStep
from benchmarks.one_size.views import viewed
from pipelines.views.geometry import view_images
from pipelines.views.protocols import PROTOCOLS
from tests.benchmarks import jax_steps

pytest.importorskip("jax")

from benchmarks.one_size import data, digits


@pytest.mark.parametrize(("stored", "side"), [(28, 28), (32, 32), (112, 64)])
def test_views_are_the_products_to_one_grey_level(stored, side):
    images = np.random.default_rng(0).integers(256, size=(2, stored, stored, 3), dtype=np.uint8)
    for view in (view for name in data.PROTOCOL_NAMES for view in PROTOCOLS[name].views):
        expected = view_images(images, (side, side), "stretch", view).numpy().astype(int)
        assert np.abs(viewed(images, side, view) - expected).max() <= 1, view


def test_digits_have_the_size_and_the_place_that_were_asked_for():
    def extent(image):
        rows, columns = np.nonzero(image[0, ..., 0] > 127)
        return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]

    square = np.pad(np.full((1, 14, 14, 1), 255, np.uint8), [(0, 0), (7, 7), (7, 7), (0, 0)])
    assert extent(digits.stir(square, 40, np.array([[3, 20]]))) == [13, 30, 33, 50]
    assert extent(digits.large_scale(square, 2)) == [42, 42, 70, 70]
    assert extent(digits.large_scale(square, 6)) == [14, 14, 98, 98]


def test_stir_validates_on_other_digits_than_it_trains_on():
    labels = np.arange(2000) % 10
    train, validation = (digits.stir_rows(labels, block) for block in (0, 1))
    assert np.bincount(labels[train]).tolist() == [50] * 10
    assert len({*train, *validation}) == 1000


@pytest.mark.slow
def test_the_jax_trainer_takes_the_products_steps_with_each_optimizer(tmp_path):
    command = [sys.executable, "-m", jax_steps.__name__, tmp_path / "weights.npz"]
    subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "jax"}, check=True)
    for name, recipe in jax_steps.RECIPES.items():
        model = jax_steps.model_of(recipe)
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        before = jax_steps.joined(each.numpy() for each in variables)
        step = TrainingStep(model, recipe.schedule)
        with jax_steps.fixed_draws():
            for rate in jax_steps.RATES:
                step.one({"image": jax_steps.IMAGES, "label": jax_steps.LABELS}, tf.constant(rate))
        after = jax_steps.joined(each.numpy() for each in variables)
        assert np.abs(after - before).max() > 5e-3
        np.testing.assert_allclose(np.load(command[-1])[name], after, rtol=1e-4, atol=2e-4)
