"""`robust` on a frozen backbone, on scenes whose class shows only in the original pixels."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app import train
from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from app.models.backbones import load_backbone
from app.models.loading import load_trained
from app.recipes.networks import Pretrained
from app.runs import Run
from app.training import fit, new_model
from app.training.calibration import calibrate
from app.training.cluster import Cluster
from app.training.devices import Execution
from app.workflow import prepare_data
from scaleproof.inference.predictor import Predictor
from tests.app.striped_squares import SIDE, edge_detector, scene
from tests.resuming import assert_resumes_exactly

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]
FLAGS = "--fine-tune 0 --image-size 32 --batch-size 8 --learning-rate 0.02 --precision float32"
UNSEEN = np.array([scene(seed)[0] for seed in range(100, 120)], "float32")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The scenes, their boxes, and a backbone."""
    folder, rows = tmp_path_factory.mktemp("scenes"), []
    for seed in range(80):
        pixels, box = scene(seed)
        (folder / "photos" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path := folder / "photos" / "ab"[seed % 2] / f"{seed}.png")
        rows.append((path, "ab"[seed % 2], *box))
    columns = ["path", "label", "xmin", "ymin", "xmax", "ymax"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "boxes.csv", index=False)
    edge_detector().save(folder / "backbone.keras")
    return folder


def flags_for(folder, data, extra=""):
    flags = f"{FLAGS} --no-near-duplicates --no-mirror {extra}".split()
    return [*flags, "--data", str(folder / data), "--backbone", str(folder / "backbone.keras")]


@pytest.fixture(scope="module")
def run(folder):
    where = ["--no-scan", "--out", str(folder / "run"), "--export-to", str(folder / "exports")]
    train.main([*flags_for(folder, "boxes.csv", "--epochs 30 --fit crop --unzoomed 0"), *where])
    return Run.open(folder / "run")


def test_the_export_finds_the_object_and_reads_it_from_the_original_pixels(run):
    photos, boxes = map(np.array, zip(*(scene(seed) for seed in range(100, 120)), strict=True))
    # The crop takes the bars off again, and the box must be a share of the whole.
    wide, model = np.pad(photos, ((0, 0), (0, 0), (50, 50), (0, 0))), Predictor(run.export_path())
    outputs = model.forward(wide)
    expected = np.add(boxes, (50, 0, 50, 0)) / (300, 200, 300, 200)
    assert np.abs(outputs["box"] - expected).mean() < 0.04
    assert np.median(outputs["scale"]) == pytest.approx(1.1 * SIDE / 200, rel=0.25)
    assert np.mean(outputs["probabilities"].argmax(1) == np.arange(20) % 2) >= 0.9
    shrunk = np.array([Image.fromarray(each).resize((32, 32)) for each in photos])
    assert np.mean(model.probabilities(shrunk).argmax(1) == np.arange(20) % 2) <= 0.75


def test_evaluation_reads_the_original_pixels_too(run):
    rows = pd.read_csv(run.folder / "predictions.csv").query("protocol == 'scenes' and scale == 25")
    assert (rows["true_class"] == rows["predicted_class"]).mean() >= 0.9
    assert rows["scout_scale"].median() == pytest.approx(0.25, rel=0.25)


def test_every_form_of_the_model_gives_one_answer_for_photos_of_mixed_sizes(run, tmp_path):
    pytest.importorskip("tf2onnx", reason="needs the `onnx` extra")
    copy = Run(shutil.copytree(run.folder, tmp_path / "run"))
    version = export_run(copy, export_to=tmp_path / "exports", format="onnx")
    photos = [scene(0, 150, 260)[0], scene(1)[0], scene(2, 150, 260)[0], scene(3)[0][:32, :32]]
    alone = [Predictor(version).forward(photo[None]) for photo in photos[:1]]
    answers = [
        load_classifier(path, ForeignSettings()).outputs(photos)
        for path in (copy.folder, version, version / CONVERTERS["onnx"].file_name)
    ]
    copied = load_classifier(
        shutil.copyfile(run.model_path, tmp_path / "copy.keras"), ForeignSettings()
    )
    expected = answers[0]["probabilities"]
    np.testing.assert_allclose(copied.outputs(photos)["probabilities"], expected, atol=1e-4)
    for name in ("probabilities", "scale", "box"):
        np.testing.assert_allclose(answers[0][name][:1], alone[0][name], atol=1e-4)
        for other in answers[1:]:
            np.testing.assert_allclose(other[name], answers[0][name], atol=1e-4)


def test_the_backbone_is_unchanged_and_its_path_stays_out_of_the_export(run, folder):
    trunk = load_trained(run.model_path).reader
    theirs = keras.saving.load_model(folder / "backbone.keras")
    np.testing.assert_equal(trunk.get_weights(), theirs.get_weights())
    reused = load_backbone(Pretrained(backbone=str(run.model_path)), (32, 32))
    assert (reused.model.output_shape, reused.grid) == (trunk.output_shape, (8, 8))
    (exported,) = run.export_path().rglob("recipe.json")
    network = json.loads(exported.read_text())["recipe"]["network"]
    assert network["trunk"]["backbone"] == "backbone.keras"


def accuracy(model):
    return np.mean(np.argmax(model(UNSEEN), 1) == np.arange(20) % 2)


def test_without_boxes_it_learns_from_its_own_second_looks_and_resumes_exactly(folder, tmp_path):
    flags = "--epochs 24 --learning-rate 0.003 --split-seed 1"
    plan = train.parse_flags(flags_for(folder, "photos", flags)).plan
    data = prepare_data(plan.recipe, plan.data)
    model, _ = assert_resumes_exactly(plan.recipe, data, 12, tmp_path)  # aimed after 8 epochs
    assert accuracy(model) >= 0.9
    calibrate(model, data)
    sure = np.max(model(UNSEEN), axis=1)
    assert np.median(sure) > 0.65  # as it would not be, had it been calibrated on fitted images


def test_fine_tuning_learns_from_second_looks_too_unless_a_stored_run_did_not(folder, tmp_path):
    flags = "--epochs 24 --learning-rate 0.01 --fine-tune 1 --backbone-rate 0.01"
    plan = train.parse_flags(flags_for(folder, "photos", flags)).plan
    data = prepare_data(plan.recipe, plan.data)
    model, history = assert_resumes_exactly(plan.recipe, data, 12, tmp_path)
    assert accuracy(model) >= 0.9

    stored = replace(plan.recipe, network=replace(plan.recipe.network, train_on_second_looks=False))
    without = fit(new_model(stored, data), stored, data, stop_epoch=9)
    same = [ours["loss"] == theirs["loss"] for ours, theirs in zip(history, without, strict=False)]
    assert same == [True] * 8 + [False]


def test_stored_features_train_on_one_device_without_xla_and_the_log_says_so(
    folder, monkeypatch, caplog
):
    two_gpus = Cluster(SimpleNamespace(num_replicas_in_sync=2))  # nothing could run on these
    monkeypatch.setattr("app.training.loop.join_cluster", lambda: two_gpus)
    monkeypatch.setattr("app.training.loop.choose_execution", lambda *_: Execution("float32", True))
    plan = train.parse_flags(flags_for(folder, "photos", "--recipe jitter --epochs 1")).plan
    data = prepare_data(plan.recipe, plan.data)
    with caplog.at_level("INFO", "app"):
        fit(new_model(plan.recipe, data), plan.recipe, data)
    assert "one replica, since features are stored; float32; no XLA." in caplog.text


def test_fine_tuning_trains_the_scout_and_the_backbone_at_its_own_rate(folder):
    flags = flags_for(folder, "boxes.csv", "--epochs 1 --fine-tune 1 --backbone-rate 0.001")
    plan = train.parse_flags(flags).plan
    data = prepare_data(plan.recipe, plan.data)
    model = new_model(plan.recipe, data)
    before = [part.get_weights()[0] for part in (model.reader, model.locator)]
    fit(model, plan.recipe, data)
    after = [part.get_weights()[0] for part in (model.reader, model.locator)]
    backbone, scout = (np.abs(new - old).max() for new, old in zip(after, before, strict=True))
    assert 0 < backbone < 1e-3 < 1e-2 < scout
