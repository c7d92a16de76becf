"""What `train` chooses when it is told only where the data is."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from app import evaluate, train, tune
from app.exporting.converters import CONVERTERS
from app.models import Task, build_model
from app.models.loading import load_trained
from app.recipes import preset
from app.recipes.networks import backbone_of, with_trunk
from app.recipes.presets import DEFAULT_BACKBONE, PHOTOS
from app.recipes.scan import SMALL_BACKBONE
from app.runs import Run
from scaleproof.errors import UserError
from scaleproof.inference.exports import ModelCard
from scaleproof.inference.predictor import Predictor
from tests.app.layers.backend import randomize
from tests.app.models.publishers.checkpoints import checkpoint
from tests.released.make_fixtures import write_backbone, write_photos


def chosen(command, typed):
    recipe = command.parse_flags(typed.split()).plan.recipe
    return recipe.name, backbone_of(recipe.network)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        *((f"--data {data}", ("robust", DEFAULT_BACKBONE)) for data in ("pets", "a.csv", "a.json")),
        *(
            (typed, ("sfcnn", None))
            for typed in ("", "--data a.NPZ", "--data tfds:a", "--data idx")
        ),
        ("--data pets --recipe jitter", ("jitter", DEFAULT_BACKBONE)),
        ("--data pets --backbone none", ("robust", None)),
        ("--data pets --recipe plain --widths 8", ("plain", None)),
        ("--data pets --recipe sicnn", ("sicnn", None)),
        ("--data a.npz --recipe robust", ("robust", None)),
        ("--data a.npz --backbone none", ("sfcnn", None)),
        (f"--data a.npz --backbone {SMALL_BACKBONE}", ("robust", SMALL_BACKBONE)),
    ],
)
def test_photos_get_robust_on_a_backbone(typed, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("idx/train-images-idx3-ubyte.gz", "pets/idx1/a.png"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    assert chosen(train, typed) == expected


def test_the_default_for_photos_is_its_preset():
    assert train.parse_flags(["--data", "pets"]).plan.recipe == PHOTOS


def test_a_search_is_still_for_the_pyramid():
    assert chosen(tune, "--data pets") == ("sfcnn", None)
    assert chosen(tune, "--data pets --recipe robust") == ("robust", DEFAULT_BACKBONE)


def test_even_thumbnails_are_enlarged_for_a_frozen_backbone():
    assert preset("robust", DEFAULT_BACKBONE).input_size((28, 28), None) == (168, 168)


def test_robust_cannot_pool_by_the_mean():
    with pytest.raises(UserError, match="--recipe jitter"):
        train.parse_flags(["--data", "pets", "--pooling", "mean"])


def test_without_a_network_the_default_names_the_way_out_before_reading_any_photo(tmp_path):
    (tmp_path / "photos").mkdir()
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "hub", "SCALEPROOF_CACHE": "cache"}
    command = [sys.executable, "-m", "app.train", "--data", "photos"]
    ended = subprocess.run(
        command, cwd=tmp_path, env=os.environ | offline, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 2
    assert "--backbone none" in " ".join(ended.stderr.split())


def test_a_folders_defaults_follow_from_what_it_holds(tmp_path):
    folder = str(checkpoint("dinov2", tmp_path / "offline"))
    recipe, default = preset("robust", folder), preset("robust", DEFAULT_BACKBONE)
    assert (recipe.schedule, recipe.sizes) == (default.schedule, default.sizes)
    assert recipe.network.trunk.fine_tune == 0


@pytest.fixture(scope="module")
def default_run(tmp_path_factory, undrawn_plots):
    """The default for photos, with a tiny DINOv2 of random weights in place of the real one."""
    folder = tmp_path_factory.mktemp("default")
    write_photos(folder / "photos")
    write_backbone(folder, version=4)
    flags = "--data photos/labels.csv --image-size 32 --batch-size 8 --learning-rate 0.01 --out run"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("app.recipes.lookup.DEFAULT_BACKBONE", str(folder / "dinov2"))
        train.main(flags.split())
    return Run.open(folder / "run")


@pytest.mark.slow
def test_the_default_architecture_learns_and_exports(default_run):
    network = default_run.manifest().recipe.network
    trunk = replace(network.trunk, backbone=DEFAULT_BACKBONE, weights_sha256="")
    assert with_trunk(network, trunk) == PHOTOS.network
    assert default_run.scales().set_index("scale")["accuracy"]["100"] > 0.8

    photos = np.random.default_rng(0).integers(0, 130, (3, 6, 8, 3), np.uint8)
    photos = (photos + 100 * np.eye(3, dtype=np.uint8)[:, None, None]).repeat(9, 1).repeat(7, 2)
    outputs = Predictor(default_run.export_path()).forward(photos)
    assert outputs.keys() >= {"label", "probabilities", "scale", "box"}
    assert outputs["label"].tolist() == [b"red", b"green", b"blue"]


@pytest.mark.slow
def test_a_copy_of_its_model_is_scored_alike_and_serves_as_a_backbone(
    default_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(default_run.model_path, "copy.keras")
    data = ["--data", default_run.manifest().data.data, "--protocol", "unscaled"]
    evaluate.main([str(default_run.folder), "copy.keras", *data, "--out", "scores"])
    own, copied = (rows for _, rows in pd.read_csv("scores/predictions.csv").groupby("model"))
    assert own["predicted_class"].tolist() == copied["predicted_class"].tolist()
    np.testing.assert_allclose(own["probability"], copied["probability"], atol=1e-3)

    flags = "--backbone copy.keras --recipe plain --image-size 32 --fine-tune 0 --epochs 1"
    train.main([*data, *flags.split(), "--no-export", "--out", "next"])
    readers = (load_trained(run.model_path).reader for run in (Run(Path("next")), default_run))
    images = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")
    np.testing.assert_allclose(*(reader(images) for reader in readers), atol=1e-4)


@pytest.mark.slow
def test_a_runs_transformer_keeps_its_grid_and_its_low_rate_and_converts_to_litert(tmp_path):
    recipe = preset("jitter", str(checkpoint("dinov2", tmp_path / "offline")))
    model = build_model(recipe.network, Task((8, 24, 3), 2))
    model.save(path := tmp_path / "model.keras")
    reused = preset("robust", str(path))
    assert reused.schedule.backbone_rate == recipe.schedule.backbone_rate < 1
    robust = build_model(reused.network, Task((8, 24, 3), 2))
    assert robust.head.pooling.grid == model.head.pooling.grid == (2, 6)

    pytest.importorskip("ai_edge_litert", reason="needs the `litert` extra")
    randomize(robust.head.classifier)
    card = ModelCard(
        class_names=("a", "b"), input_shape=(8, 24, 3), fit="stretch", recipe="", run_id=""
    )
    images = np.random.default_rng(0).integers(0, 256, (2, 8, 24, 3), np.uint8)
    expected = robust(images.astype("float32"))
    found = CONVERTERS["litert"].write(robust, card, tmp_path)(images)["probabilities"]
    np.testing.assert_allclose(found, expected, atol=1e-4)
