"""`robust` from scratch, through the commands: train, resume, export and `--backbone`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from app import train
from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.models.backbones import load_backbone
from app.models.loading import load_trained
from app.recipes.networks import Pretrained
from app.runs import Run
from app.train import parse_flags
from app.training import fit, new_model
from app.workflow import prepare_data
from pipelines.settings import DataSettings
from pipelines.views.geometry import view_images
from pipelines.views.protocols import View
from scaleproof.inference.predictor import Predictor
from tests.conftest import draw_shapes
from tests.from_scratch import SMALL, robust_run
from tests.resuming import assert_resumes_exactly

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]

IMAGES, LABELS = draw_shapes(5, seed=7)
IMAGES = IMAGES[..., None]


@pytest.fixture(scope="module")
def run(shared_folder, tiny_npz):
    return robust_run(shared_folder, tiny_npz)


def test_the_export_returns_each_objects_scale_beside_its_class(run):
    session = Predictor(run.export_path()).session
    for zoom in (0.5, 0.8, 1.2):
        outputs = session.run(view_images(IMAGES, (28, 28), "crop", View(zoom=zoom)).numpy())
        assert set(outputs) == {"label", "probabilities", "scale", "box", "embedding"}
        assert outputs["scale"].shape == (len(IMAGES),)
        assert np.median(outputs["scale"]) == pytest.approx(zoom, rel=0.15)
        margin = max(1 - zoom, 0) / 2
        box = np.median(outputs["box"], axis=0)
        np.testing.assert_allclose(box, [margin, margin, 1 - margin, 1 - margin], atol=0.08)
        assert np.mean(outputs["probabilities"].argmax(1) == LABELS) > 0.9


@pytest.mark.parametrize("size", [(28, 28), (90, 130), (0, 0)])
def test_an_empty_batch_gets_empty_answers(run, size):
    outputs = Predictor(run.export_path()).session.run(np.zeros((0, *size, 1), np.uint8))
    shapes = {"label": (0,), "probabilities": (0, 3), "scale": (0,), "box": (0, 4)}
    assert len(outputs.pop("embedding")) == 0
    assert {name: values.shape for name, values in outputs.items()} == shapes


@pytest.mark.parametrize("format", CONVERTERS)
def test_other_formats_return_the_scale_too(run, format, tmp_path):
    converter = CONVERTERS[format]
    for module in converter.modules:
        pytest.importorskip(module, reason=f"needs the `{converter.extra}` extra")
    copy = Run(shutil.copytree(run.folder, tmp_path / "run"))
    version = export_run(copy, export_to=tmp_path / "exports", format=format)
    converted = converter.load((version / converter.file_name).read_bytes())(IMAGES)
    expected = Predictor(version).session.run(IMAGES)
    for name in ("probabilities", "scale", "box"):
        np.testing.assert_allclose(converted[name], expected[name], atol=1e-4)


def test_as_a_backbone_it_gives_its_trunk_alone(run):
    found = load_backbone(Pretrained(backbone=str(run.model_path)), IMAGES.shape[1:3]).model
    trunk = load_trained(run.model_path).reader
    np.testing.assert_array_equal(found(IMAGES), trunk(IMAGES))


def test_columns_flip_only_if_training_mirrors_and_a_resume_repeats_every_draw(tiny_npz, tmp_path):
    recipe = parse_flags([*SMALL, "--widths", "4", "--epochs", "2"]).plan.recipe
    data = prepare_data(recipe, DataSettings(str(tiny_npz)))
    unmirrored = replace(recipe, augmentation=replace(recipe.augmentation, mirror=False))
    assert new_model(unmirrored, data).closer_look.mirrored == (False, False)

    recipe = replace(recipe, augmentation=replace(recipe.augmentation, check_mirror=False))
    assert assert_resumes_exactly(recipe, data, 1, tmp_path)[0].closer_look.mirrored[1]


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
        errors.append(abs(np.median(model.locator(halved)[:, 0]) - 0.5))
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
