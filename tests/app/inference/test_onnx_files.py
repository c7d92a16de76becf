"""ONNX files from elsewhere. PyTorch exported those in `pytorch/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from scaleproof.errors import UserError
from scaleproof.inference.onnx_files import load_onnx

PYTORCH = Path(__file__).with_name("pytorch")
IMAGENET = ((0, 1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.fixture
def ultralytics(tmp_path):
    """A softmax of the channels' means, with the input and the metadata that Ultralytics writes."""
    onnx = pytest.importorskip("onnx", reason="needs the `onnx` extra")

    def write(dtype="float", **changes):
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["": 17]>
            main ({dtype}[batch, 3, height, width] images) => ({dtype}[batch, 3] output0) {{
                means = ReduceMean <axes = [2, 3], keepdims = 0> (images)
                output0 = Softmax (means)
            }}
        """)
        names = {0: "red", 1: "o'green", 2: "blå"}
        stated = {"author": "Ultralytics", "task": "classify", "imgsz": [12, 16], "names": names}
        onnx.helper.set_model_props(model, {k: str(v) for k, v in (stated | changes).items()})
        onnx.save(model, tmp_path / "best.onnx")
        return tmp_path / "best.onnx"

    return write


def test_pytorchs_default_export_gives_pytorchs_answers():
    model = load_classifier(PYTORCH / "default.onnx", ForeignSettings(*IMAGENET))
    assert (model.input_shape, model.fit, model.knows_classes) == ((12, 16, 3), "stretch", False)
    with np.load(PYTORCH / "answers.npz") as own:
        np.testing.assert_allclose(model.probabilities(own["images"]), own["probabilities"], 1e-4)


def test_an_export_with_free_sizes_needs_one():
    with pytest.raises(UserError, match="--image-size"):
        load_classifier(PYTORCH / "free.onnx", ForeignSettings(*IMAGENET))
    model = load_classifier(PYTORCH / "free.onnx", ForeignSettings(*IMAGENET, image_size=12))
    with np.load(PYTORCH / "answers.npz") as own:
        answers = model.probabilities(own["images"][:, :, :12])
        np.testing.assert_allclose(answers, own["probabilities"], atol=0.02)


def test_weights_that_were_left_behind_are_named(tmp_path):
    with pytest.raises(UserError, match=r"default\.onnx\.data"):
        load_classifier(Path(shutil.copy(PYTORCH / "default.onnx", tmp_path)), ForeignSettings())


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_an_ultralytics_model_needs_no_flags(ultralytics, dtype):
    model = load_classifier(ultralytics(dtype), ForeignSettings())
    assert model.class_names == ("red", "o'green", "blå")
    assert (model.input_shape, model.fit) == ((12, 16, 3), "crop")
    colours = np.array([[255, 0, 51], [0, 102, 0]], np.uint8)
    images = np.broadcast_to(colours[:, None, None], (2, 12, 16, 3))
    np.testing.assert_allclose(model.probabilities(images), softmax(colours / 255, 1), atol=1e-3)


def test_flags_come_before_what_ultralytics_implies(ultralytics):
    model = load_classifier(ultralytics(), ForeignSettings((-1, 1), fit="stretch"))
    assert (model.foreign.pixel_range, model.fit) == ((-1, 1), "stretch")


@pytest.mark.parametrize("names", ["red green blue", {0: "red"}, "print('run')"])
def test_names_that_do_not_fit_are_passed_over(ultralytics, names):
    assert not load_classifier(ultralytics(names=names), ForeignSettings()).knows_classes


def test_a_detector_is_refused(ultralytics):
    with pytest.raises(UserError, match="`detect` model"):
        load_classifier(ultralytics(task="detect"), ForeignSettings())


def test_only_our_own_files_load_without_settings():
    with pytest.raises(UserError, match="--format onnx"):
        load_onnx(PYTORCH / "default.onnx")
