"""`robust` through the commands: train, resume, analyze, export and `--backbone`."""

import json
import shutil
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest

from app import analyze, train
from app.analysis.parts import variants
from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.inference.predictor import Predictor
from app.layers.zoom_columns import view
from app.models.backbones import load_backbone
from app.models.loading import load_trained
from app.recipes.networks import Pretrained
from app.runs import Run
from app.train import parse_flags
from app.training import fit, new_model
from app.workflow import prepare_data
from pipelines.geometry import view_images
from pipelines.protocols import View
from pipelines.settings import DataSettings
from tests.conftest import draw_shapes

pytestmark = pytest.mark.slow

SMALL = ["--recipe", "robust", "--batch-size", "12", "--scout-widths", "8", "8"]
SMALL += ["--scout-images", "600"]
IMAGES, LABELS = draw_shapes(5, seed=7)
IMAGES = IMAGES[..., None]


@pytest.fixture(scope="module")
def run(tiny_npz, tmp_path_factory):
    folder = tmp_path_factory.mktemp("robust")
    flags = [*SMALL, "--widths", "8", "8", "--epochs", "25", "--fills", "black"]
    flags += ["--data", str(tiny_npz), "--export-to", str(folder / "exports")]
    train.main([*flags, "--out", str(folder / "run")])
    return Run.open(folder / "run")


def test_the_export_returns_each_objects_scale_beside_its_class(run):
    session = Predictor(run.export_path()).session
    for zoom in (0.5, 0.8, 1.2):
        outputs = session.run(view_images(IMAGES, (28, 28), "crop", View(zoom=zoom)).numpy())
        assert set(outputs) == {"label", "probabilities", "scale"}
        assert outputs["scale"].shape == (len(IMAGES),)
        assert np.median(outputs["scale"]) == pytest.approx(zoom, rel=0.15)
        assert np.mean(outputs["probabilities"].argmax(1) == LABELS) > 0.9


@pytest.mark.parametrize("format", CONVERTERS)
def test_other_formats_return_the_scale_too(run, format, tmp_path):
    converter = CONVERTERS[format]
    for module in converter.modules:
        pytest.importorskip(module, reason=f"needs the `{converter.extra}` extra")
    copy = Run(shutil.copytree(run.folder, tmp_path / "run"))
    version = export_run(copy, export_to=tmp_path / "exports", format=format)
    converted = converter.load((version / converter.file_name).read_bytes())(IMAGES)
    expected = Predictor(version).session.run(IMAGES)
    for name in ("probabilities", "scale"):
        np.testing.assert_allclose(converted[name], expected[name], atol=1e-4)


def test_analyze_measures_the_scout_and_each_part(run, tiny_npz, tmp_path):
    rival = ["--recipe", "jitter", "--widths", "4", "--epochs", "1", "--data", str(tiny_npz)]
    train.main([*rival, "--no-export", "--out", str(tmp_path / "jitter")])
    analyze.main([str(run.folder), "--baseline", str(tmp_path / "jitter")])
    folder = run.folder / "analysis"
    pictures = {path.stem for path in folder.glob("*.png")}
    assert pictures == {"scout-windows", "scout-scales", "probabilities"}

    scales = pd.read_csv(folder / "scout-scales.csv").query("protocol == 'seven-scales'")
    np.testing.assert_allclose(scales["median"], scales["scale"], rtol=0.2)
    parts = pd.read_csv(folder / "parts.csv").query("protocol == 'seven-scales'")
    accuracy = parts.set_index("variant")["accuracy"]
    for variant, scored in (("whole model", run), ("baseline: jitter", Run(tmp_path / "jitter"))):
        assert accuracy[variant] == pytest.approx(
            pd.read_csv(scored.scales_path)["accuracy"].iloc[-1]
        )
    assert len(accuracy) == 6


def test_each_variant_lacks_what_its_name_says(run):
    model = load_trained(run.model_path)
    small = np.zeros((1, 28, 28, 1), np.float32)
    small[0, 12:26, 2:16] = IMAGES[0, ::2, ::2]
    ((scale, down, across),) = model.get_layer("scout")(small).numpy()
    assert min(1 - scale, down, -across) > 0.05
    trunk, logits = model.get_layer("columns").classifier, model.get_layer("logits")
    windows = {
        "one column": (scale, down, across),
        "one column, no position": (scale, 0, 0),
        "one column, no scout": (1, 0, 0),
    }
    for name, window in windows.items():
        expected = logits(trunk(view(small, np.float32([window]))))
        np.testing.assert_allclose(variants(model)[name](small), expected, atol=1e-4)


def test_as_a_backbone_it_gives_its_trunk_alone(run):
    found = load_backbone(Pretrained(backbone=str(run.model_path)), IMAGES.shape[1:3]).model
    trunk = load_trained(run.model_path).get_layer("columns").classifier
    np.testing.assert_array_equal(found(IMAGES), trunk(IMAGES))


def test_columns_flip_only_if_training_mirrors_and_a_resume_repeats_every_draw(tiny_npz, tmp_path):
    recipe = parse_flags([*SMALL, "--widths", "4", "--epochs", "2"]).plan.recipe
    data = prepare_data(recipe, DataSettings(str(tiny_npz)))
    unmirrored = replace(recipe, augmentation=replace(recipe.augmentation, mirror=False))
    assert not new_model(unmirrored, data).get_layer("columns").flip

    fit(unbroken := new_model(recipe, data), recipe, data)
    assert unbroken.get_layer("columns").flip
    for stop in (1, 2):
        resumed = new_model(recipe, data)
        fit(resumed, recipe, data, stop_epoch=stop, checkpoint_folder=tmp_path)
    for ours, expected in zip(resumed.get_weights(), unbroken.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("side", [28, 65])
def test_the_scout_learns_even_in_a_run_too_short_to_teach_it(tiny_npz, side):
    flags = [*SMALL, "--widths", "4", "--epochs", "1", "--fills", "black"]
    flags += ["--learning-rate", "0.001", "--scout-images"]
    halved = view_images(IMAGES, (side, side), "crop", View(zoom=0.5))
    errors = []
    for images in ("None", "12000"):
        recipe = parse_flags([*flags, images]).plan.recipe
        data = prepare_data(recipe, DataSettings(str(tiny_npz), image_size=side))
        fit(model := new_model(recipe, data), recipe, data)
        errors.append(abs(np.median(model.get_layer("scout")(halved)[:, 0]) - 0.5))
    assert errors[1] < 0.1 < errors[0]


def test_the_trunks_flags_count_when_resuming():
    plans = [parse_flags([*SMALL, "--widths", width]).plan for width in ("4", "8")]
    assert plans[0].conflicts(plans[1]) == ["--widths is 4, but the run has 8"]


@pytest.mark.parametrize("flags", ["--widths 0", "--column-zooms 1 9", "--scout-widths 2000"])
def test_bad_settings_are_refused(flags, capsys):
    with pytest.raises(SystemExit) as stop:
        train.main(["--recipe", "robust", *flags.split()])
    assert stop.value.code == 2
    assert flags.split()[0] in capsys.readouterr().err


def test_a_backbone_goes_inside_the_columns_and_its_path_stays_out_of_the_export(
    tiny_npz, tmp_path
):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3), keras.layers.Conv2D(4, 3)]
    backbone = keras.Sequential([keras.Input((None, None, 3)), *layers])
    backbone.save(tmp_path / "mine.keras")
    flags = [*SMALL, "--backbone", str(tmp_path / "mine.keras"), "--fine-tune", "0.5"]
    flags += ["--epochs", "1", "--data", str(tiny_npz), "--export-to", str(tmp_path / "exports")]
    train.main([*flags, "--out", str(tmp_path / "run")])

    run = Run.open(tmp_path / "run")
    inner = load_trained(run.model_path).get_layer("columns").classifier.get_layer("backbone")
    pairs = zip(inner.get_weights(), backbone.get_weights(), strict=True)
    assert [np.array_equal(*pair) for pair in pairs][:3] == [True, True, False]
    (exported,) = run.export_path().rglob("recipe.json")
    assert (
        json.loads(exported.read_text())["recipe"]["network"]["trunk"]["backbone"] == "mine.keras"
    )
