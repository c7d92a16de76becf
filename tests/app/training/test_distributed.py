"""Several replicas end with the weights of one.

The batch of 17 does not divide evenly, and each share is large enough to fuse the pyramid. The
optimizer is SGD, because Adam would hide a gradient that is off by a factor.
"""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

from app.runs import Run
from app.train import parse_flags
from app.training import fit, new_model
from app.workflow import prepare_data
from tests.namespaces import isolated

pytestmark = pytest.mark.slow
TWO_VIRTUAL_DEVICES = """
import json, logging, sys
import numpy as np, tensorflow as tf
from app.train import parse_flags
from app.training import fit, new_model
from app.workflow import prepare_data

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
logging.basicConfig(level=logging.INFO, force=True)
for number, flags in enumerate(json.loads(sys.argv[1])):
    plan = parse_flags(flags).plan
    data = prepare_data(plan.recipe, plan.data)
    model = new_model(plan.recipe, data)
    fit(model, plan.recipe, data, precision="float32")
    np.savez(f"{number}.npz", *model.get_weights())
"""


@pytest.fixture(scope="module")
def flags(tiny_npz):
    schedule = "--epochs 3 --batch-size 17 --optimizer sgd --learning-rate 0.002 --mirror"
    rest = "--precision float32 --protocol center-crops --no-export"
    return ["--data", str(tiny_npz), *schedule.split(), *rest.split()]


@pytest.fixture(scope="module")
def one_device(flags):
    plan = parse_flags(flags).plan
    data = prepare_data(plan.recipe, plan.data)
    model = new_model(plan.recipe, data)
    before = model.get_weights()
    history = fit(model, plan.recipe, data, precision="float32")
    return before, model.get_weights(), history


def assert_same_training(weights, one_device):
    """Each weight tensor is within 1% of the distance that training moved it."""
    for found, before, after in zip(weights, *one_device[:2], strict=True):
        assert np.linalg.norm(found - after) < 0.01 * np.linalg.norm(after - before)


def run(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def mirrored(flags, tmp_path_factory):
    """The weights of `sfcnn`, and of a `robust` in which only the scout's pretraining counts."""
    robust = "--recipe robust --widths 4 --scout-widths 4 --scout-images 1000 --epochs 1"
    both = [flags, [*flags, *robust.split(), "--learning-rate", "1e-12"]]
    folder = tmp_path_factory.mktemp("mirrored")
    result = run([sys.executable, "-c", TWO_VIRTUAL_DEVICES, json.dumps(both)], folder)
    assert result.stderr.count("2 replicas under MirroredStrategy") == 2
    return [list(np.load(folder / f"{number}.npz").values()) for number in range(2)]


def test_a_scouts_pretraining_reaches_mirrored_devices(mirrored):
    (last_layer,) = (each for each in mirrored[1] if each.shape == (128, 3))
    assert np.abs(last_layer).max() > 0.01  # it starts at zero


def test_two_mirrored_devices_match_one(mirrored, one_device):
    assert_same_training(mirrored[0], one_device)


def test_two_workers_resume_after_a_kill_and_match_one_device(flags, one_device, tmp_path):
    launcher = Path(__file__).with_name("two_workers.py")
    result = run([*isolated(), sys.executable, launcher, *flags], tmp_path)
    bereaved, chief, other = json.loads(result.stdout)
    assert bereaved["status"] == 2
    assert "Start all workers again with --resume" in bereaved["output"]
    assert (chief["status"], other["status"]) == (0, 0), chief["output"] + other["output"]
    assert "Resuming after epoch" in other["output"]
    assert not list((tmp_path / "worker1").iterdir())

    trained = Run.open(tmp_path / "worker0/run")
    assert trained.is_finished()
    assert_same_training(keras.saving.load_model(trained.model_path).get_weights(), one_device)
    losses = [row["loss"] for row in one_device[2]]
    np.testing.assert_allclose(pd.read_csv(trained.history_path)["loss"], losses, rtol=1e-3)
