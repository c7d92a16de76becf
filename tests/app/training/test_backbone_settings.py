"""A run settles its backbone's pixel range, and keeps to the weights that it began with."""

import json
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image

from app import planning, train, tune, workflow
from app.models.backbones.pixel_range import with_measured_range
from app.models.backbones.scaling import takes_raw_pixels
from app.recipes import preset
from app.recipes.networks import Pretrained, trunk_of
from app.runs import Manifest, Plan, Run
from app.training import new_model
from app.training.building import decided
from pipelines.settings import DataSettings
from scaleproof.errors import UserError
from tests.app.models.publishers.checkpoints import checkpoint

layers = keras.layers


def stacked(*parts):
    return keras.Sequential([keras.Input((None, None, 3)), *parts])


def save_backbone(path, gain=1.0):
    """It passes on pixels from 0 to 1. From 0 to 255, every image looks the same to it."""
    model = stacked(layers.Conv2D(3, 1, 4, use_bias=False), layers.ReLU(max_value=1))
    model.set_weights([gain * np.eye(3)[None, None]])
    model.save(path)
    return str(path)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for number in range(45):
        pixels = random.integers(10, 90, (16, 16, 3), np.uint8)
        pixels[..., number % 3] += 150
        (folder / "rgb"[number % 3]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / "rgb"[number % 3] / f"{number}.png")
    return DataSettings(str(folder), image_size=16)


@pytest.fixture(scope="module")
def data(settings):
    return workflow.prepare_data(preset("plain"), settings)


@pytest.fixture
def run(tmp_path, settings, data):
    """A run on `theirs.keras` that has begun."""
    plan = Plan(settings, preset("plain", save_backbone(tmp_path / "theirs.keras")))
    facts = {"class_names": data.class_names, "input_shape": data.shape, "published": False}
    run = Run(tmp_path / "run")
    run.begin(Manifest(**planning.settled(plan, data), **facts), data.seen())
    return run


def test_the_range_is_measured_and_stored_and_the_same_command_resumes(run, settings, data):
    stored = run.manifest()
    assert trunk_of(stored.recipe.network).pixel_range[1] == 1
    plan = Plan(settings, preset("plain", trunk_of(stored.recipe.network).backbone))
    assert plan.conflicts(stored) == []


def test_a_run_of_an_earlier_release_keeps_0_to_255(run, data):
    stored = json.loads(run.manifest().to_json()) | {"format_version": 4}
    stored["data"]["verbatim"] = not stored["data"].pop("reading_version")
    network = stored["recipe"]["network"]
    del network["weights_sha256"], network["commit"]
    network |= {"pixel_range": None, "pixel_mean": [0], "pixel_std": [1]}
    recipe = decided(Manifest.from_json(json.dumps(stored)).recipe, data)
    assert recipe.network.scale_and_offset(3) == ([1] * 3, [0] * 3)


def test_where_the_images_show_nothing_the_flag_is_asked_for(tmp_path, data):
    recipe = preset("plain", save_backbone(tmp_path / "blind.keras", gain=0))
    with pytest.raises(UserError, match="--pixel-range 0 1"):
        new_model(recipe, data)
    given = replace(recipe, network=replace(recipe.network, pixel_range=(-1.0, 1.0)))
    assert decided(given, data).network.pixel_range == (-1, 1)


def test_scalings_that_answer_differently_and_equally_well_are_not_chosen_between():
    """A threshold reads red at 0 to 1 and green at -1 to 1. Each is wrong on other images."""
    labels = np.arange(120) % 2
    images = np.zeros((120, 1, 1, 3), np.uint8)
    red, green = (labels ^ (np.arange(120) // 12 == wrong) for wrong in (0, 1))
    images[:, 0, 0, 0], images[:, 0, 0, 1] = 130 + 20 * red, 120 - 20 * green
    steps = stacked(layers.Conv2D(2, 1), layers.ReLU(max_value=1))
    steps.set_weights([1e3 * np.float32([[[[1, 0], [0, -1], [0, 0]]]]), np.float32([-550, -140])])
    with pytest.raises(UserError, match=r"do not show it.*`--pixel-range 0 1` or .* -1 1`"):
        with_measured_range(Pretrained(), SimpleNamespace(model=steps), [(images, labels)])


def around(preprocess):
    images = keras.Input((8, 8, 3))
    return keras.Model(images, layers.Conv2D(2, 1)(preprocess(images)))


@pytest.mark.parametrize(
    ("preprocess", "is_raw"),
    [
        (layers.Rescaling(1 / 255), True),
        (stacked(layers.RandomFlip(), layers.Rescaling(1 / 127.5, -1)), True),
        (layers.Normalization(mean=[120] * 3, variance=[3600] * 3), True),
        (keras.applications.mobilenet_v2.preprocess_input, True),
        (keras.applications.resnet50.preprocess_input, True),
        (lambda x: x * (1 / 255), True),
        (layers.Rescaling(2, -1), False),
        (layers.Normalization(mean=[0.45] * 3, variance=[0.05] * 3), False),
        (layers.BatchNormalization(), False),
        (stacked(layers.Conv2D(3, 1), layers.Rescaling(1 / 255)), False),
    ],
)
def test_only_layers_made_for_raw_pixels_state_the_range(preprocess, is_raw, tmp_path):
    around(preprocess).save(tmp_path / "model.keras")
    assert takes_raw_pixels(keras.saving.load_model(tmp_path / "model.keras")) == is_raw


def refusal(capsys, command, *flags):
    with pytest.raises(SystemExit, match="2"):
        command.main(list(map(str, flags)))
    return " ".join(capsys.readouterr().err.split())


def test_other_weights_stop_a_resume_and_a_warm_start(run, data, tmp_path, capsys):
    save_backbone(tmp_path / "theirs.keras")  # other bytes, but the same weights
    model = new_model(run.manifest().recipe, data)
    save_backbone(tmp_path / "theirs.keras", gain=2)
    assert "have changed since" in refusal(capsys, train, "--out", run.folder, "--resume")
    model.save(run.model_path)
    flags = ["--start-from", run.folder, "--out", tmp_path / "next", "--no-export"]
    assert "have changed since" in refusal(capsys, train, *flags)


def test_other_weights_stop_a_resumed_search(settings, tmp_path, monkeypatch, capsys):
    def killed(*_):
        raise UserError("killed")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("app.tuning.search._run_trials", killed)
    flags = ["--data", settings.data, "--image-size", 16, "--recipe", "robust"]
    flags += ["--backbone", save_backbone(tmp_path / "theirs.keras"), "--resume"]
    assert "killed" in refusal(capsys, tune, *flags)
    save_backbone(tmp_path / "theirs.keras", gain=2)
    assert "have changed since" in refusal(capsys, tune, *flags)


def test_a_presets_folder_is_held_to_its_weights_too(data, tmp_path):
    recipe = decided(preset("plain", str(checkpoint("vit", tmp_path))), data)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32(7).tobytes())
    with pytest.raises(UserError, match="have changed since"):
        new_model(recipe, data)
