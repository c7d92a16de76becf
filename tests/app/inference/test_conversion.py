import pickle
import runpy
import shlex
import sys
import zipfile

import h5py
import numpy as np
import pytest

from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from scaleproof.errors import UserError


def advice(path):
    with pytest.raises(UserError) as refusal:
        load_classifier(path, ForeignSettings())
    return str(refusal.value)


@pytest.mark.filterwarnings("ignore")
def test_the_line_for_an_h5_file_converts_it(colour_model, tmp_path, monkeypatch):
    model, path = colour_model(), tmp_path / "Ann's $model.h5"
    model.save(path)
    _, _, code, *arguments = shlex.split(advice(path).splitlines()[-1])
    (tmp_path / "line.py").write_text(code)
    monkeypatch.setattr(sys, "argv", ["-c", *arguments])
    runpy.run_path(tmp_path / "line.py")

    converted = load_classifier(tmp_path / "Ann's $model-converted.keras", ForeignSettings())
    images = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
    np.testing.assert_allclose(converted.probabilities(images), model(images), atol=1e-5)


@pytest.mark.parametrize("name", ["a.h5", "a.hdf5", "a.keras"])
def test_keras_2_converts_its_own_files(tmp_path, name):
    with h5py.File(tmp_path / name, "w") as file:
        file.attrs.update(keras_version="2.12.0", model_config="{}")
    assert "tf_keras.models.load_model" in advice(tmp_path / name)


def test_weights_alone_need_their_program(colour_model, tmp_path):
    colour_model().save_weights(tmp_path / "a.weights.h5")
    assert "no whole model" in advice(tmp_path / "a.weights.h5")


@pytest.mark.parametrize(
    ("members", "line"),
    [
        ({"data.pkl": pickle.dumps({"fc.weight": 0})}, "torch.onnx.export(model.cpu().eval()"),
        ({"data.pkl": b"cultralytics.nn.tasks\nClassificationModel\n"}, "yolo export model="),
        ({"data.pkl": b"", "constants.pkl": b""}, "torch.jit.load"),
    ],
)
def test_each_kind_of_pytorch_file_gets_its_line(tmp_path, members, line):
    with zipfile.ZipFile(tmp_path / "best.pt", "w") as archive:
        for name, content in members.items():
            archive.writestr(f"best/{name}", content)
    assert line in advice(tmp_path / "best.pt").splitlines()[-1]
