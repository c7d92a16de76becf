"""Small runs made without training, and a browser."""

import io
import os
import shutil
import time

import keras
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver

from app.exporting.exporter import export_run
from app.recipes import PRESETS
from app.runs import Manifest, Run
from pipelines.settings import DataSettings
from tests import squares
from tests.parts import as_classifier

CLASSES = ("=1+1", "<b>bold</b>", "röd, 花", "007")


@pytest.fixture(scope="session")
def make_run():
    """Write a run whose model, random and small, answers differently for different images."""

    def make(folder, *, classes=CLASSES, shape=(12, 16, 3), fit="crop", seed=0, model=None):
        keras.utils.set_random_seed(seed)
        model = model or keras.Sequential(
            [
                keras.Input(shape),
                keras.layers.Rescaling(1 / 64, -2),
                keras.layers.Conv2D(4, 3, activation="relu"),
                keras.layers.BatchNormalization(moving_mean_initializer="random_normal"),
                keras.layers.Flatten(),
                keras.layers.Dropout(0.5),
                keras.layers.Dense(len(classes), activation="softmax"),
            ]
        )
        manifest = Manifest(
            recipe=PRESETS["lenet5"],
            data=DataSettings(fit=fit),
            fingerprint="none",
            class_names=tuple(classes),
            input_shape=getattr(model, "reader", model).input_shape[1:],
            protocols=("seven-scales",),
            seed=seed,
            published=False,
        )
        run = Run(folder)
        run.begin(manifest, {"aa": "", "bb": ""})
        as_classifier(model).save(run.model_path)
        return run

    return make


@pytest.fixture(scope="session")
def colours(make_run, tmp_path_factory):
    """An exported run: 12x16 colour input, and class names that try to be more than text."""
    folder = tmp_path_factory.mktemp("colours")
    run = make_run(folder / "colours")
    export_run(run, export_to=folder / "saved_models")
    return run


@pytest.fixture(scope="session")
def finder(make_run, tmp_path_factory):
    """An exported run that finds squares."""
    folder = tmp_path_factory.mktemp("finder")
    run = make_run(folder / "finder", classes=squares.NAMES, model=squares.square_finder())
    export_run(run, export_to=folder / "saved_models")
    return run


@pytest.fixture(scope="session")
def picture():
    """Smooth random pixels, which keep their character when resized."""

    def draw(seed, height=12, width=16):
        coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
        return np.asarray(Image.fromarray(coarse).resize((width, height)))

    return draw


@pytest.fixture(scope="session")
def png():
    def encode(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return encode


@pytest.fixture(scope="session")
def eventually():
    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.05)
        return result

    return wait_for


@pytest.fixture(scope="session")
def colour_model():
    """A model whose output i grows with the mean of channel `channels[i]`."""

    def colour_model(channels=(2, 1, 0), shape=(16, 16, 3), gain=0.05, activation="softmax"):
        dense = keras.layers.Dense(len(channels), activation, use_bias=False)
        model = keras.Sequential([keras.Input(shape), keras.layers.GlobalAvgPool2D(), dense])
        dense.set_weights([gain * np.eye(shape[-1])[:, list(channels)]])
        return keras.Model(model.inputs[0], model.outputs[0])

    return colour_model


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and (driver := shutil.which("chromedriver"))):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in ("gpu", "quic", "background-networking", "component-update", "sync"):
        options.add_argument(f"--disable-{flag}")
    options.add_argument("--headless")
    options.add_argument("--no-first-run")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root without it.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running
