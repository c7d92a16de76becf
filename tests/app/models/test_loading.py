"""Models that were saved elsewhere load, and predict when they are called bare."""

from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from app.models.loading import load_keras

IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 8, 8, 3)).astype("float32")
FRONTS = {
    "resizing": lambda: layers.Resizing(6, 6),
    "cropping": lambda: layers.CenterCrop(6, 6),
    "augmenting": lambda: layers.RandomBrightness(0.9),
    "nested": lambda: keras.Sequential([layers.Resizing(6, 6), layers.Dropout(0.5)]),
    "pipeline": lambda: layers.Pipeline([layers.Resizing(6, 6)]),
}


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("is_sequential", [False, True])
def test_an_image_layer_does_not_turn_on_training(front, is_sequential, tmp_path):
    images, parts = keras.Input((8, 8, 3)), [FRONTS[front](), layers.BatchNormalization()]
    if is_sequential:
        keras.Sequential([images, *parts]).save(tmp_path / "model.keras")
    else:
        keras.Model(images, parts[1](parts[0](images))).save(tmp_path / "model.keras")
    model = load_keras(tmp_path / "model.keras", advice="")
    np.testing.assert_array_equal(model(IMAGES), model(IMAGES, training=False))
    assert not np.any(model.layers[-1].moving_mean)
    model(IMAGES, training=True)
    assert np.all(model.layers[-1].moving_mean)


def test_what_only_keras_3_16_spells_so_loads():
    """`make_model.py` beside the file wrote it."""
    folder = Path(__file__).with_name("keras_3_16")
    model = load_keras(folder / "model.keras", advice="")
    with np.load(folder / "answers.npz") as stored:
        np.testing.assert_allclose(model(stored["inputs"]), stored["outputs"], atol=1e-6)
