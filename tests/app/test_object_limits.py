"""Training on boxes at its limits: one class, few grey photos of odd sizes, and no find at all."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import scaleproof
from app import planning, workflow
from app.analysis.settings import AnalysisSettings
from app.models.backbones import load_backbone
from app.recipes.networks import Pretrained
from app.runs import warm_start
from app.training.cluster import join_cluster
from app.tune import main as tune
from scaleproof.errors import UserError
from tests.symbols import write_dinov2, write_mobilenet

pytestmark = pytest.mark.slow

SIZES = ((200, 120), (900, 14), (24, 20), (60, 300))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("limits"), []
    for seed in range(8):
        coarse = np.random.default_rng(seed).integers(0, 256, (6, 6), "uint8")
        Image.fromarray(coarse).resize(size := SIZES[seed % 4]).save(folder / f"{seed}.png")
        box = (0, 0, *size) if seed == 0 else (2, 1, 14, 13)
        rows.append((f"{seed}.png", "spot", *box))
    table = pd.DataFrame(rows, columns=["path", "label", "xmin", "ymin", "xmax", "ymax"])
    table.to_csv(folder / "boxes.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(folder, undrawn_plots):
    """No score reaches the floor, so the scan proposes nothing in the validation photos."""
    small = {"image_size": 16, "scan_steps": 8, "precision": "float32", "export": False}
    small["backbone"] = write_dinov2(folder / "dinov2")
    small["scan_backbone"] = write_mobilenet(folder / "mobilenet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCALEPROOF_CACHE", str(folder / "cache"))
        patch.setattr("app.object_stage.FLOOR", 100.0)
        return scaleproof.train(folder / "boxes.csv", out=folder / "run", **small)


def test_a_scan_that_proposes_nothing_still_gets_its_report(run):
    assert run.history()["val_loss"].eq(0).all(), "there were no validation windows"
    assert "F1 is 0.00" in run.manifest().scan_finding
    assert pd.read_csv(run.folder / "objects.csv")["objects"].gt(0).all()


def test_one_class_needs_no_records(run, folder):
    assert not list((folder / "cache").rglob("*tfrecord*"))


def test_a_run_can_start_from_one_class_and_is_told_that_the_search_is_new(run, caplog):
    plan = warm_start.starting_from(run.folder, None, None, None)
    plan = replace(plan, protocols=("photos", "scenes"), typed=())  # as from several classes
    with ExitStack() as held:
        _, manifest, data = planning.settle(plan, run.folder.with_name("next"), False, held)
    assert manifest.protocols == ("photos",)
    assert workflow._checked_model(manifest, data, join_cluster(), run.model_path).reader.weights
    assert "trained anew" in caplog.text


def test_what_needs_a_classifier_refuses_one_class(run, folder, capsys):
    with pytest.raises(UserError, match="has only one"):
        AnalysisSettings(run.folder)
    with pytest.raises(UserError, match="no backbone to build on"):
        load_backbone(Pretrained(backbone=str(run.model_path)), (16, 16))
    with pytest.raises(SystemExit, match="2"):
        tune(f"--data {folder}/boxes.csv --backbone none --out {folder}/search".split())
    assert "use `scaleproof train`" in " ".join(capsys.readouterr().err.split())
