"""Fixtures that many tests share: a private cache, a tiny data set and a run trained on it."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from scaleproof.tensorflow_setup import enable_onednn

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
enable_onednn()  # Tests import TensorFlow before any command does.

CHECKOUT = Path(__file__).parents[1]
CLASS_NAMES = ("across", "down", "block")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files of most tests


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_collection_finish():
    """Spare the garbage collector the libraries' millions of objects, which stay to the end."""
    gc.freeze()


def draw_shapes(per_class, seed, size=28):
    """Noisy grey images of a horizontal bar, a vertical bar and a square, all different."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(3), per_class))
    images = random.integers(0, 60, (len(labels), size, size), dtype=np.uint8)
    long, short, side = size // 3, size // 14, size // 6
    for image, label in zip(images, labels, strict=True):
        row, column = size // 2 + random.integers(-2, 3, 2)
        height, width = ((short, long), (long, short), (side, side))[label]
        image[row - height : row + height, column - width : column + width] += 190
    return images, labels


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of a session's pytest-xdist workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def private_environment(shared_folder):
    """Keep records out of the user's cache, and let subprocesses import this checkout."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCALEPROOF_CACHE", str(shared_folder / "cache"))
        patch.setenv("PYTHONPATH", str(CHECKOUT), prepend=os.pathsep)
        patch.delenv("TF_CONFIG", raising=False)
        if sys.dont_write_bytecode:  # each subprocess would compile its imports again
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv("PYTHONPYCACHEPREFIX", str(shared_folder / "bytecode"))
        yield


def save_undrawn(figure, file, format=None, **options):
    Image.new("L", (1, 1)).save(file, format)


@pytest.fixture(scope="module")
def undrawn_plots():
    """For tests that look at no plot: figures are set up, but saved as one pixel.

    Their layout and rendering take longer than a tiny training.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", save_undrawn)
        yield


@pytest.fixture(scope="session")
def tiny_npz(shared_folder):
    """`shapes.npz`: 28x28 grey, three classes, 120 training and 30 test images."""
    path = shared_folder / "shapes.npz"
    with FileLock(shared_folder / "shapes.lock"):
        if not path.exists():
            (x_train, y_train), (x_test, y_test) = draw_shapes(40, 0), draw_shapes(10, 1)
            np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path


@pytest.fixture(scope="session")
def tiny_training(shared_folder, tiny_npz):
    """The folder in which `train` ran once on `tiny_npz`, with its `stdout` and `stderr`."""
    folder = shared_folder / "tiny-training"
    with FileLock(shared_folder / "tiny-training.lock"):
        if not folder.exists():
            folder.mkdir()
            flags = ["--data", tiny_npz, "--class-names", *CLASS_NAMES]
            flags += ["--epochs", "3", "--batch-size", "12"]
            with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
                command = [sys.executable, "-m", "app.train", *flags]
                subprocess.run(command, cwd=folder, stdout=out, stderr=err, check=False)
    assert (folder / "saved_models/shapes-sfcnn/1").is_dir(), (folder / "stderr").read_text()
    return folder


@pytest.fixture(scope="session")
def tiny_run(tiny_training):
    """A finished `sfcnn` run. It is shared: copy the folder before changing or exporting it."""
    from app.runs import Run

    return Run.open(tiny_training / "runs/shapes-sfcnn")


@pytest.fixture(scope="session")
def tiny_export(tiny_training):
    """Version 1 of `tiny_run`'s export. It is shared too."""
    return tiny_training / "saved_models/shapes-sfcnn/1"
