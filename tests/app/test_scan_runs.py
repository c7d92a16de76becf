"""`train` on photos with one small symbol, from the decision to the exports."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import scaleproof
from app import predict, tune
from app.exporting.exporter import export_run
from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from app.models.loading import load_trained
from app.training.scan.decision import ScanTrial
from scaleproof.errors import UserError
from tests.resuming import copied_as_killed
from tests.symbols import photo, write_dinov2, write_mobilenet, write_photos

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("symbols")
    write_photos(folder / "photos")
    write_dinov2(folder / "dinov2")
    write_mobilenet(folder / "mobilenet")
    return folder


@pytest.fixture(scope="module")
def train(folder):
    small = {"image_size": 16, "epochs": 1, "views": 1, "batch_size": 8, "precision": "float32"}
    small |= {"backbone": folder / "dinov2", "validation_fraction": 0.2, "export": False}
    return partial(scaleproof.train, **small)


@pytest.fixture(scope="module")
def run(folder, train, undrawn_plots):
    """The folder `killed` is this run as a kill in its reader's seventh epoch would leave it."""
    with copied_as_killed(folder / "run", folder / "killed", 6):
        scan = {"scan_backbone": folder / "mobilenet", "scan_steps": 64}
        return train(folder / "photos", out=folder / "run", **scan)


@pytest.fixture(scope="module")
def version(run, folder):
    return export_run(run, export_to=folder / "exports", format="onnx")


def terms_of(run):
    return [text for text in run.licenses() if text.endswith("terms.")]


def test_a_scan_is_chosen_and_holds_only_its_own_network(run):
    manifest, scales = run.manifest(), run.scales().set_index("scale")
    assert manifest.scan_finding.startswith("Scanning for small objects")
    assert (manifest.class_without_object, manifest.protocols) == ("none", ("resolutions",))
    assert scales.loc["100", "accuracy"] > 0.85
    assert load_trained(run.model_path).context is None
    assert terms_of(run) == ["The scanner's terms."]


@pytest.mark.parametrize("seed", [900, 901], ids=["top left", "bottom right"])
def test_the_onnx_file_alone_finds_the_symbol_in_a_larger_photo(seed, version, tmp_path, capsys):
    model = shutil.copy(version / "model.onnx", tmp_path)
    image, box = photo(seed, "ring", (1500, 1100))  # which is scanned in two strips
    image.save(tmp_path / "large.png", compress_level=1)
    predict.main([str(model), str(tmp_path / "large.png"), "--json"])
    [row] = json.loads(capsys.readouterr().out)
    assert row["label"] == "ring"
    found, drawn = (np.reshape(each, (2, 2)) * image.size for each in (row["box"], box))
    # A backbone of random weights responds up to 35 pixels beside the symbol.
    np.testing.assert_allclose(found.mean(axis=0), drawn.mean(axis=0), atol=48)
    assert (np.ptp(found, axis=0) < 150).all()


def test_every_form_gets_whole_photos_of_any_size_and_answers_alike(run, version, tmp_path):
    keras_file, onnx_file = (
        Path(shutil.copy(file, tmp_path)) for file in (run.model_path, version / "model.onnx")
    )
    shutil.copytree(version, tmp_path / "bare", ignore=shutil.ignore_patterns("assets.extra"))
    paths = (keras_file, version, tmp_path / "bare", version / "model.onnx", onnx_file)
    own, *exports = (load_classifier(path, ForeignSettings()) for path in paths)
    large = np.zeros((4000, 5000, 3), np.uint8)
    assert all(model.fitted(large) is large for model in (own, *exports))
    for size in ((1, 1), (3000, 20), (20, 3000), (333, 151)):
        images = np.stack([photo(seed, "disc", size)[0] for seed in range(2)])
        expected = own.forward(images)
        assert np.isfinite(expected["box"]).all()
        for model in exports[1::2]:
            found = model.forward(images)
            np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=2e-3)
    for model in exports[1::2]:
        np.testing.assert_allclose(model.forward(images)["box"], expected["box"], atol=2e-3)
        assert model.forward(images[:0])["probabilities"].shape == (0, 3)


def test_a_killed_run_ends_as_the_unbroken_one(run, folder):
    resumed = scaleproof.train(out=folder / "killed", resume=True)
    assert resumed.manifest() == run.manifest()
    ours, unbroken = (load_trained(each.model_path) for each in (resumed, run))
    np.testing.assert_equal(ours.get_weights(), unbroken.get_weights())
    assert ours.pooling.arguments() == unbroken.pooling.arguments()


def test_a_few_photos_of_known_classes_go_on_with_the_earlier_scanner(run, tmp_path):
    photos = write_photos(tmp_path / "photos", ("none", "ring"), 6, first_seed=1000)
    options = {"start_from": run, "out": tmp_path / "run", "export": False}
    with pytest.raises(UserError, match="only scans"):
        scaleproof.train(photos, scan=False, **options)
    new, old = (
        load_trained(each.model_path)
        for each in (scaleproof.train(photos, scan_steps=8, **options), run)
    )
    image = np.array(photo(900, "ring")[0])[None]
    ours, theirs = (model.locator(image) for model in (new, old))
    np.testing.assert_allclose(ours["responses"][0, 0], theirs["responses"][0, 0, 1:], atol=1e-4)
    assert new(image)[0, 1] > 0.5


def test_grey_windows_and_the_whole_photo_share_one_backbone(folder, train, tmp_path, monkeypatch):
    decide = ScanTrial.decide  # nine validation photos could decide either way
    monkeypatch.setattr(ScanTrial, "decide", lambda x: replace(decide(x), with_first_look=True))
    scan = {"scan": True, "scan_reader": "backbone", "scan_backbone": folder / "mobilenet"}
    run = train(write_photos(tmp_path / "grey", count=8, mode="L"), out=tmp_path / "run", **scan)
    model = load_trained(run.model_path)
    assert model.input_shape == (None, None, None, 1)
    assert model.reader is model.context.reader
    assert terms_of(run) == ["The backbone's terms.", "The scanner's terms."]
    assert (len(run.history()), run.scan_history_path.is_file()) == (1, True)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("tint", "reason"), [(140, "whole photo already gets"), (0, "network is missing.*--no-scan")]
)
def test_a_scan_is_declined_with_the_reason(tint, reason, train, offline, tmp_path, monkeypatch):
    def stop(model, manifest, data, run):
        raise InterruptedError(run.manifest().scan_finding)

    monkeypatch.setattr("app.workflow._fit", stop)
    with pytest.raises(InterruptedError, match=f"Not scanning .*{reason}"):
        train(write_photos(tmp_path / "photos", tint=tint), out=tmp_path / "run")


def test_a_scan_that_cannot_be_had_begins_no_run(folder, train, offline, tmp_path):
    (write_mobilenet(tmp_path / "cut") / "model.safetensors").write_bytes(b"")
    for options, message in [
        ({"scan": True}, "Connect and try again, or give --no-scan"),
        ({"scan_backbone": "mobilenet-v9"}, "takes a MobileNet"),
        ({"scan_backbone": folder / "dinov2"}, "takes a MobileNet"),
        ({"scan_backbone": tmp_path / "cut"}, "model.safetensors is missing, damaged"),
    ]:
        with pytest.raises(UserError, match=message):
            train(folder / "photos", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_search_refuses_the_scans_flags():
    with pytest.raises(UserError, match="--scan would do nothing: a search"):
        tune.parse_flags(["--data", "photos", "--recipe", "robust", "--scan"])
