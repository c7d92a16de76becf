"""Exports of the default model on a tiny DINOv2: skipped second looks, and int8."""

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from app import export, train
from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.exporting.graph import write_saved_model
from app.models import Task, build_model
from app.quantization_check import QuantizationCheck
from app.recipes.lookup import preset
from app.runs import Run
from scaleproof.errors import UserError
from scaleproof.inference import exports
from scaleproof.inference.onnx_files import load_onnx
from scaleproof.inference.predictor import Predictor
from scaleproof.inference.session import ModelSession
from tests.app.layers.backend import randomize
from tests.app.models.publishers.checkpoints import checkpoint

onnx = pytest.importorskip("onnx", reason="needs the `onnx` extra")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]


def test_each_image_of_a_batch_gets_its_own_second_look_or_none(picture, tmp_path):
    network = preset("robust", str(checkpoint("dinov2", tmp_path / "backbone"))).network
    always = build_model(network, Task((16, 16, 3), 3, mirror=True)).replace(skipping=None)
    randomize(always.head.classifier)
    always.head.temperature = 0.1
    images = np.stack([picture(seed, 30, 40) for seed in range(8)])
    seen = always.look(np.float32(images))
    doubts = 1 - softmax(seen["look_logits"][:, 0], axis=1).max(1)
    is_sure = doubts < np.median(doubts)
    model = always.replace(skipping=(float(np.median(doubts)), 0.01))
    expected = model.answers(np.float32(images))
    change = np.abs(expected["probabilities"] - softmax(seen["look_logits"][:, 0], axis=1)).max(1)
    assert change[is_sure].max() < 1e-5 < 1e-3 < change[~is_sure].max()

    card = exports.ModelCard(
        class_names=("a", "b", "c"), input_shape=(16, 16, 3), fit="crop", recipe="", run_id=""
    ).model_copy(update={"reads_originals": True})
    write_saved_model(model, tmp_path / "export")
    runtimes = (
        ModelSession(tmp_path / "export").run,
        CONVERTERS["onnx"].write(model, card, tmp_path),
    )
    for run in runtimes:
        for chosen in (slice(None), is_sure, ~is_sure):
            outputs = run(images[chosen])
            for name, values in expected.items():
                np.testing.assert_allclose(outputs[name], values.numpy()[chosen], atol=2e-4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("int8"), np.random.default_rng(0)
    for number in range(60):
        pixels = random.integers(0, 100, (24, 24, 3), np.uint8)
        pixels[..., number % 2] += 150
        (own := folder / "photos" / "rg"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(own / f"{number}.png")
    rows = (f"{label}/{number}.png,{label}\n" for number, label in enumerate("rg" * 30))
    (folder / "labels.csv").write_text("path,label\n" + "".join(rows))
    flags = "--image-size 16 --epochs 3 --no-scan --no-near-duplicates --known-rate 1"
    places = {"data": "labels.csv", "image-root": "photos", "out": "run", "export-to": "exports"}
    train.main(
        [
            *f"{flags} --precision float32 --protocol unscaled".split(),
            *(f"--{flag}={folder / name}" for flag, name in places.items()),
            f"--backbone={checkpoint('dinov2', folder / 'backbone')}",
        ]
    )
    return Run(folder / "run")


def test_int8_is_checked_on_validation_images_and_answers_each_image_alone(run, tmp_path, capsys):
    saved = Predictor(run.export_path())
    export.main(f"{run.folder} --format onnx --quantize int8 --export-to {tmp_path}".split())
    said = capsys.readouterr()
    assert "validation images, over all scales, is 100.0% in int8" in " ".join(said.err.split())
    file = exports.find_version(tmp_path / "run") / "model.onnx"
    kernels = [x for x in onnx.load(file).graph.initializer if x.name.endswith("_kernel")]
    assert {each.data_type for each in kernels} == {onnx.TensorProto.INT8}

    images = np.random.default_rng(1).integers(0, 256, (4, 24, 24, 3), np.uint8)
    images[0] //= 8
    together, alone = (load_onnx(file).forward(each) for each in (images, images[:1]))
    np.testing.assert_array_equal(together["embedding"][:1], alone["embedding"])
    cosines = np.sum(together["embedding"] * saved.forward(images)["embedding"], axis=1)
    assert 0.99 < cosines.min() < 1 - 1e-6


def test_the_check_finds_images_that_have_moved(run, tmp_path, capsys):
    photos, flags = run.folder.with_name("photos"), f"{run.folder} --format onnx --quantize int8"
    moved = photos.rename(tmp_path / "moved")
    try:
        with pytest.raises(SystemExit, match="2"):
            export.main(flags.split())
        assert "with --data and --image-root" in " ".join(capsys.readouterr().err.split())
        QuantizationCheck(run, image_root=str(moved))(*map(Predictor, [run.export_path()] * 2))
    finally:
        moved.rename(photos)


def test_a_file_that_loses_accuracy_is_refused(run):
    exact, swapped = (Predictor(run.export_path()) for _ in range(2))
    swapped.forward = lambda images: {"probabilities": exact.probabilities(images)[:, ::-1]}
    with pytest.raises(UserError, match=r" 0\.0% in int8 and 100\.0% in float32"):
        QuantizationCheck(run)(exact, swapped)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quantize int8", "Add --format onnx"),
        ("--format onnx --quantize int8 --data nowhere", "give it with --data"),
    ],
)
def test_mistaken_flags_are_explained(flags, message, run, capsys):
    with pytest.raises(SystemExit, match="2"):
        export.main([str(run.folder), *flags.split()])
    assert message in " ".join(capsys.readouterr().err.split())


def test_int8_needs_a_transformer(colours, tmp_path):
    with pytest.raises(UserError, match="needs a transformer"):
        export_run(colours, export_to=tmp_path, format="onnx", check_int8=print)
