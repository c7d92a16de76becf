"""`import scaleproof` in projects that have an `app` or `pipelines` of their own."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import scaleproof

LAYOUTS = {
    "module": ("app.py",),
    "package": ("app/__init__.py", "app/models.py", "pipelines/__init__.py"),
    "only pipelines": ("pipelines.py",),
    "no __init__.py": ("app/main.py", "pipelines/etl.py"),
    "no __init__.py, and our names": ("app/models/user.py", "app/train.py"),
}


def run_in(folder, files, script, name="main.py"):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text("OWNER = 'the user'")
    (folder / name).write_text(script)
    result = subprocess.run([sys.executable, name], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("theirs_first", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_both_get_their_own_modules(layout, theirs_first, tmp_path):
    names = [file[:-3].removesuffix("/__init__").replace("/", ".") for file in LAYOUTS[layout]]
    theirs = "".join(f"import {name}; assert {name}.OWNER == 'the user'\n" for name in names)
    ours = """
import scaleproof
try:
    scaleproof.train(test_fraction=2)
except scaleproof.UserError as error:
    print(error)
"""
    script = theirs * theirs_first + ours + theirs
    assert "--test-fraction must lie between" in run_in(tmp_path, LAYOUTS[layout], script).stdout


def test_the_commands_work_beside_them(tmp_path):
    command = "from scaleproof.__main__ import main; main(['cache'])"
    run_in(tmp_path, LAYOUTS["package"], command, name="app.py")


def test_our_modules_stay_importable_beside_a_folder_of_scripts(tmp_path):
    script = "import runpy; from app.recipes import PRESETS; runpy.run_module('app.train')"
    run_in(tmp_path, LAYOUTS["no __init__.py"], script)


def test_beside_a_folder_of_scripts_ours_are_imported_once_and_their_logs_are_left(tmp_path):
    """With two copies of the layers, Keras would load a run as the other copy's classes."""
    script = """
import logging
from scaleproof.interface.process import borrowed
from scaleproof.packages import imported

settings = imported("pipelines.settings")
import pipelines.settings
assert settings is pipelines.settings
with borrowed("app", "pipelines"):
    for name in ("app", "app.main", "pipelines.etl", "app.workflow", "pipelines.records.cache"):
        logging.getLogger(name).info(name)
"""
    said = run_in(tmp_path, LAYOUTS["no __init__.py"], script).stderr
    assert said.split() == ["app.workflow", "pipelines.records.cache"]


@pytest.mark.slow
def test_a_web_project_trains_evaluates_and_loads(tiny_npz, tiny_run, tmp_path):
    script = f"""
import logging, pickle, sys
import keras, matplotlib.figure, numpy as np
from PIL import Image
import app.models, pipelines, scaleproof

# Drawing takes longer than this training.
matplotlib.figure.Figure.savefig = lambda _, file, **more: Image.new("L", (1, 1)).save(file, "png")

class Spy(logging.Filter):
    def filter(self, record):
        states.add((log.level, log.propagate, len(log.handlers)))
        return True

log, states = logging.getLogger("app"), set()
logging.getLogger("scaleproof._app.calls").addFilter(Spy())
run = scaleproof.train({str(tiny_npz)!r}, recipe="lenet5", epochs=1, protocol="unscaled")
theirs = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(3)])
theirs.save("theirs.keras")
results = scaleproof.evaluate(run, protocol="unscaled")
models = [scaleproof.load(run), scaleproof.load(run.export_path() / "saved_model.pb")]
models += [scaleproof.load({str(tiny_run.folder)!r})]
models += [scaleproof.load("theirs.keras", pixel_range=(0, 1))]
with open("results.pickle", "wb") as file:
    pickle.dump((str(run), results.scales, [each.predict(np.eye(28)) for each in models]), file)

assert states == {{(logging.NOTSET, True, 0)}}
own = sorted(name for name in sys.modules if name.split(".")[0] in ("app", "pipelines"))
assert own == ["app", "app.models", "pipelines"], own
"""
    said = run_in(tmp_path, LAYOUTS["package"], script).stderr
    assert "Epoch 1/1" in said
    folder, scales, answers = pickle.loads((tmp_path / "results.pickle").read_bytes())
    assert set(scales["protocol"]) == {"unscaled"}
    for path, theirs in zip([folder, folder, tiny_run.folder], answers, strict=False):
        expected = scaleproof.load(path).predict(np.eye(28))
        np.testing.assert_allclose(theirs["probability"], expected["probability"], atol=1e-4)
    assert len(answers[-1]) == 1
