"""The Python interface, from the outside."""

import doctest
import logging
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import scaleproof
from app.runs import Run
from app.training import loop

pytestmark = pytest.mark.usefixtures("undrawn_plots")


def in_new_process(script, **variables):
    command, environment = [sys.executable, "-c", script], os.environ | variables
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result


def test_importing_it_and_a_wrong_keyword_load_nothing_heavy():
    in_new_process("""
import contextlib, sys, scaleproof
assert not {"numpy", "pydantic"} & set(sys.modules)
with contextlib.suppress(scaleproof.UserError):
    scaleproof.train(epohcs=3)
assert not {"tensorflow", "keras", "pandas"} & set(sys.modules)
""")


@pytest.mark.slow
def test_the_first_call_is_quiet_and_leaves_the_environment(tiny_export):
    script = f"""
import os, numpy, scaleproof
from PIL import Image
del os.environ["TF_CPP_MIN_LOG_LEVEL"]
before, Image.MAX_IMAGE_PIXELS = dict(os.environ), None
scaleproof.load({str(tiny_export)!r}).predict(numpy.eye(9))
assert {{name: os.environ.get(name) for name in before}} == before
assert "TF_CPP_MIN_LOG_LEVEL" not in os.environ and Image.MAX_IMAGE_PIXELS is None
"""
    assert in_new_process(script, KERAS_BACKEND="jax").stderr == ""


@pytest.mark.slow
def test_the_docstrings_examples(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "released/v1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    for photo in list(Path("photos").glob("*.png")):
        os.renames(photo, str(photo).replace("-", "/"))
    Path("photos/labels.csv").unlink()
    runner = doctest.DocTestRunner()
    for function in (scaleproof.train, scaleproof.load, scaleproof.evaluate):  # in this order
        [example] = doctest.DocTestFinder().find(function, extraglobs={"np": np})
        assert example.examples
        assert not runner.run(example).failed


def settings_of_the_process():
    logs = [
        logging.getLogger(name) for name in ("scaleproof", "app", "pipelines", "tensorflow", "absl")
    ]
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        tf.compat.v1.random.get_seed(1),
        keras.config.dtype_policy().name,
        keras.config.image_data_format(),
        tf.config.experimental.tensor_float_32_execution_enabled(),
        Image.MAX_IMAGE_PIXELS,
        [(log.level, log.propagate, list(log.handlers)) for log in logs],
    )


@pytest.fixture
def unusual_process():
    keras.utils.set_random_seed(99)
    keras.config.set_dtype_policy("mixed_bfloat16")
    keras.config.set_image_data_format("channels_first")
    tf.config.experimental.enable_tensor_float_32_execution(True)
    yield settings_of_the_process()
    keras.config.set_dtype_policy("float32")
    keras.config.set_image_data_format("channels_last")


@pytest.mark.slow
def test_an_interrupted_training_ends_as_the_commands_does(
    tiny_run, tiny_npz, unusual_process, tmp_path, monkeypatch, capsys
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    flags = {"class_names": tiny_run.manifest().class_names, "epochs": 3, "batch_size": 12}
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_report", interrupt)
        with pytest.raises(KeyboardInterrupt):
            scaleproof.train(tiny_npz, **flags, export=False, tensorboard=True)
    run = scaleproof.train(out="runs/shapes-sfcnn", resume=True)
    results = scaleproof.evaluate(run, tiny_run.folder, out="compared")

    assert settings_of_the_process() == unusual_process
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "Epoch 3/3" in printed.err
    assert Path(run) == Path(str(run)) == tmp_path / "runs/shapes-sfcnn"
    assert not run.manifest().conflicts(tiny_run.manifest())
    pd.testing.assert_series_equal(run.history()["loss"], tiny_run.history()["loss"], rtol=1e-4)
    for _, scales in results.scales.groupby("model"):
        np.testing.assert_allclose(scales["accuracy"], tiny_run.scales()["accuracy"], atol=1e-4)
    assert Path("compared/report.html").is_file()
    assert curve(run) == list(enumerate(run.history()["val_loss"].round(4), 1))
    with pytest.raises(scaleproof.UserError, match="--epochs is 4, but the run has 3"):
        scaleproof.train(out=run, resume=True, epochs=4)


def curve(run):
    events = EventAccumulator(str(run.folder / "tensorboard/validation")).Reload()
    return [
        (each.step, pytest.approx(each.value, abs=1e-4)) for each in events.Scalars("epoch_loss")
    ]


@pytest.mark.slow
def test_a_finished_run_gets_its_curves_on_request(tiny_run, tmp_path):
    run = Run(shutil.copytree(tiny_run.folder, tmp_path / "run"))
    assert not (run.folder / "tensorboard").exists()
    scaleproof.train(out=run.folder, resume=True, tensorboard=True)
    assert curve(run) == list(enumerate(run.history()["val_loss"], 1))


@pytest.mark.slow
def test_a_hopeless_run_leaves_no_folder_for_its_curves(tiny_npz, tmp_path):
    flags = {"recipe": "lenet5", "learning_rate": 1e30, "batch_size": 12, "export": False}
    with pytest.raises(scaleproof.UserError, match="diverged"):
        scaleproof.train(tiny_npz, **flags, out=tmp_path / "run", tensorboard=True)
    assert not (tmp_path / "run").exists()
