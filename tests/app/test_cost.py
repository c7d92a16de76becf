"""What `train` says before the work, and what it refuses."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image
from rich.filesize import decimal

from app import train, tune
from app.recipes import preset
from app.workflow import prepare_data
from pipelines.settings import DataSettings


@pytest.fixture
def flags(tmp_path, monkeypatch):
    """For a frozen backbone on 60 photos."""
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(128, 2, 2)]
    keras.Sequential([keras.Input((None, None, 3)), *layers]).save("backbone.keras")
    for seed in range(60):
        (folder := tmp_path / "photos" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (20, 20, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{seed}.png")
    return [
        "--data",
        "photos",
        "--backbone",
        "backbone.keras",
        "--fine-tune",
        "0",
        "--image-size",
        "16",
    ]


def feature_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("cache/features/*/*.rows"))


@pytest.mark.slow
def test_the_disk_that_is_announced_is_what_the_run_adds(flags, tmp_path, monkeypatch, capsys):
    def announced():
        with pytest.raises(SystemExit):
            train.main([*flags, "--epochs", "2", "--known-rate", "1"])
        said = " ".join(capsys.readouterr().err.split())
        assert re.search("takes (under a minute|roughly .*?minutes?).* Training robust", said)
        return re.search(r"This run adds ([\d.]+ \w+) to", said)[1]

    monkeypatch.setattr("app.workflow.score_run", lambda *_, **__: sys.exit())
    assert announced() == decimal(feature_bytes(tmp_path))
    assert announced() == "0 bytes"


@pytest.mark.parametrize("from_scratch", [False, True])
def test_a_disk_that_is_too_small_for_the_whole_run_is_refused_at_once(
    from_scratch, flags, tmp_path, monkeypatch, capsys
):
    """Any one split would fit."""
    if from_scratch:
        flags = ["--data", "photos", "--recipe", "lenet5", "--image-size", "32"]
    free = 265_000 if from_scratch else 1_600_000
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    with pytest.raises(SystemExit, match="2"):
        train.main(flags)
    said = " ".join(capsys.readouterr().err.split())
    assert re.search(f"This run's .* would take .* has {decimal(free)} free.*--prune", said)
    assert not feature_bytes(tmp_path)
    assert not (tmp_path / "runs").exists()


def test_a_search_counts_its_scaled_validation_images_too(flags, tmp_path, monkeypatch, capsys):
    def megabytes(command):
        with pytest.raises(SystemExit, match="2"):
            command.main(["--data", "photos", "--recipe", "lenet5", "--image-size", "224"])
        said = " ".join(capsys.readouterr().err.split())
        return float(re.search(r"features would take ([\d.]+) MB", said)[1])

    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=12 * 10**6))
    data = prepare_data(preset("lenet5"), DataSettings("photos"))
    validation_images, other_scales = len(data.rows("validation")), 6
    more = validation_images * other_scales * 224 * 224 * 3 / 1e6
    of_a_run = megabytes(train)
    assert megabytes(tune) - of_a_run == pytest.approx(more, abs=0.15)
    assert not (tmp_path / "runs").exists()


def test_the_disk_of_the_run_and_its_export_is_checked_too(flags, tmp_path, monkeypatch, capsys):
    def usage(folder):
        return SimpleNamespace(free=1000 if Path(folder).name == "small" else 10**9)

    monkeypatch.setattr("shutil.disk_usage", usage)
    (tmp_path / "small").mkdir()
    for flag in ("--out", "--export-to"):
        with pytest.raises(SystemExit, match="2"):
            train.main([*flags, flag, "small/new"])
        said = " ".join(capsys.readouterr().err.split())
        assert re.search(f"small has 1.0 kB free.*{flag}", said)
    assert not feature_bytes(tmp_path)
