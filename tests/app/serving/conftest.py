"""Small runs made without training, and a real server that several test files share."""

import io
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import keras
import numpy as np
import pytest
from PIL import Image

from app.recipes import PRESETS
from app.runs import Manifest, Run
from app.serving.exporter import export_run
from pipelines.settings import DataSettings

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
            input_shape=model.input_shape[1:],
            protocols=("seven-scales",),
            seed=seed,
            published=False,
        )
        run = Run(folder)
        run.begin(manifest, {"aa", "bb"})
        model.save(run.model_path)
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


@dataclass
class Server:
    process: subprocess.Popen
    root: Path
    port: int
    http: httpx.Client
    log: Path

    def predict(self, body, model="colours"):
        return self.http.post(f"/v1/models/{model}:predict", json=body)

    def metric(self, sample, **options):
        text = self.http.get("/metrics", **options).text
        found = re.search(rf"^{re.escape(sample)} (\S+)", text, re.MULTILINE)
        return float(found[1]) if found else 0.0


@pytest.fixture(scope="session")
def start_server(colours, tmp_path_factory, eventually):
    """Run `python -m app.serve` on a folder that holds `colours`."""

    @contextmanager
    def start(*flags, key=""):
        root = tmp_path_factory.mktemp("served") / "models"
        shutil.copytree(colours.export_path(), root / "colours/1")
        log = root.with_name("log")
        command = [sys.executable, "-m", "app.serve", root, "--port", "0", *flags]
        environment = os.environ | {"SCALEPROOF_API_KEY": key}
        with log.open("w") as stderr:
            process = subprocess.Popen(command, stderr=stderr, env=environment)
        try:
            eventually(lambda: "Ready at" in log.read_text() or process.poll() is not None)
            ready = re.search(r"Ready at (http://127\.0\.0\.1:(\d+))/", log.read_text())
            assert ready, log.read_text()
            with httpx.Client(base_url=ready[1], timeout=120, trust_env=False) as http:
                yield Server(process, root, int(ready[2]), http, log)
        finally:
            process.kill()
            process.wait()

    return start


@pytest.fixture(scope="session")
def server(start_server):
    with start_server() as running:
        yield running
    assert "Traceback" not in running.log.read_text()
