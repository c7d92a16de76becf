"""What `train` chooses when it is told only where the data is."""

import os
import subprocess
import sys

import pytest

from app import train, tune
from app.recipes import preset
from app.recipes.networks import backbone_of
from app.recipes.presets import DEFAULT_BACKBONE, SMALL_BACKBONE
from pipelines.errors import UserError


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
