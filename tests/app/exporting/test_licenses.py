"""A backbone's licence goes wherever its weights go."""

import shutil
import zipfile
from dataclasses import replace

import pytest
import tensorflow as tf

from app.exporting.exporter import export_run
from app.recipes import preset
from app.recipes.licenses import notices
from app.recipes.networks import Pretrained
from app.recipes.presets import DEFAULT_BACKBONE
from app.recipes.scan import SMALL_BACKBONE
from scaleproof.inference.onnx_files import OnnxSession

APACHE = "TERMS AND CONDITIONS FOR USE, REPRODUCTION, AND DISTRIBUTION"


@pytest.fixture
def published(tmp_path):
    def published(name, **files):
        (folder := tmp_path / name).mkdir()
        for file, text in {"config.json": "{}", **files}.items():
            (folder / file).write_bytes(text.encode())
        return str(folder)

    return published


@pytest.fixture
def run_on(make_run, tmp_path):
    def run_on(backbone, name="run"):
        run = make_run(tmp_path / name)
        run.write_manifest(replace(run.manifest(), recipe=preset("plain", backbone)))
        return run

    return run_on


@pytest.mark.parametrize("format", ["onnx", pytest.param("litert", marks=pytest.mark.slow)])
def test_every_file_of_an_export_carries_it(format, run_on, published, tmp_path):
    pytest.importorskip({"onnx": "tf2onnx", "litert": "ai_edge_litert"}[format])
    card = "\ufeff---\r\ntags:\r\n- vision\r\nlicense: apache-2.0\r\n---\r\n# A model"
    run = run_on(published("vit", **{"README.md": card, "NOTICE": "© Someone"}))
    version = export_run(run, export_to=tmp_path / "exports", format=format)
    text = (version / "assets.extra/LICENSES.txt").read_text(encoding="utf-8")
    assert all(part in text for part in ("from vit,", "Licence: apache-2.0", "© Someone", APACHE))
    assert tf.saved_model.load(version).scaleproof_metadata()["licenses"] == text
    if format == "onnx":
        assert OnnxSession(version / "model.onnx").metadata["licenses"] == text
    else:
        assert zipfile.Path(version / "model.tflite", "LICENSES.txt").read_bytes() == text.encode()


def test_a_model_keeps_it_and_passes_it_on_as_a_backbone(run_on, published, tmp_path):
    first = run_on(published("vit", LICENSE="Copyright Someone. Permission is granted."))
    first.stamp(first.model_path)
    shutil.rmtree(tmp_path / "vit")
    second = run_on(str(shutil.copy(first.model_path, tmp_path / "copy.keras")), "second")
    assert second.licenses() == first.licenses()
    assert second.licenses()[1] == "Copyright Someone. Permission is granted."


def test_two_backbones_are_both_named_and_share_one_text(run_on, monkeypatch):
    both = [Pretrained(backbone=DEFAULT_BACKBONE, commit="ab"), Pretrained(backbone=SMALL_BACKBONE)]
    monkeypatch.setattr("app.runs.run.backbones_of", lambda _: both)
    text = "\n".join(run_on(DEFAULT_BACKBONE).licenses())
    assert [text.count(part) for part in ("dinov2-small/tree/ab", SMALL_BACKBONE, APACHE)] == [
        1
    ] * 3


@pytest.mark.parametrize(
    ("card", "stated"),
    [
        ("---\nlicense: other\nlicense_name: own\nlicense_link: x.org\n---", "own\nTerms: x.org"),
        ("---\nlicense: [mit, cc-by-nc-4.0]\n---", "mit, cc-by-nc-4.0"),
        ("---\n[: not YAML\n---", "not stated"),
        ("# A model\n---\nlicense: mit\n---", "not stated"),
    ],
)
def test_a_licence_without_its_text_is_named_and_warned_of(card, stated, published, caplog):
    (notice,) = notices(published("vit", **{"README.md": card}))
    assert notice.endswith(f"Licence: {stated}")
    assert "Check its terms" in caplog.text
