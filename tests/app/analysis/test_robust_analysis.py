"""`analyze` on each kind of `robust`."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest

from app import analyze
from app.analysis.parts import variant_logits
from app.analysis.scouting import sight
from app.layers import ZoomColumns
from app.models.loading import load_trained
from app.runs import Run
from tests.boxed import boxed_run, square_photo
from tests.conftest import draw_shapes
from tests.from_scratch import robust_run
from tests.parts import stacked_classifier

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(shared_folder, tiny_npz):
    return robust_run(shared_folder, tiny_npz)


def accuracies(run, protocol):
    """Of each variant, and as `train` scored the run."""
    parts = pd.read_csv(run.folder / "analysis/parts.csv").set_index(["protocol", "variant"])
    scored = pd.read_csv(run.scales_path).set_index(["protocol", "scale"])
    return parts.loc[protocol]["accuracy"], scored["accuracy"][protocol, "all"]


def test_analyze_measures_the_scout_and_each_part(run, make_run, tmp_path):
    own, stored = Run(shutil.copytree(run.folder, tmp_path / "run")), run.manifest()
    model = stacked_classifier(stored.input_shape, keras.layers.Flatten(), keras.layers.Dense(3))
    rival = make_run(
        tmp_path / "linear", classes=stored.class_names, fit=stored.data.fit, model=model
    )
    analyze.main([str(own.folder), "--baseline", str(rival.folder)])
    folder = own.folder / "analysis"
    pictures = {path.stem for path in folder.glob("*.png")}
    assert pictures == {"scout-windows", "scout-scales", "probabilities"}

    scales = pd.read_csv(folder / "scout-scales.csv").query("protocol == 'seven-scales'")
    np.testing.assert_allclose(scales["median"], scales["scale"], rtol=0.2)
    accuracy, scored = accuracies(own, "seven-scales")
    assert accuracy["whole model"] == pytest.approx(scored)
    assert accuracy["baseline: linear, in the same columns"] < scored
    assert len(accuracy) == 6


def variants(model, images):
    return variant_logits(model, images, model.look(images))


def test_a_stored_model_with_a_fixed_input_has_the_same_parts(run):
    model = load_trained(run.model_path)
    old = model.replace(first_look=None)  # as `with_parts` gives format 1
    image = draw_shapes(1, seed=7)[0][0, ..., None]
    for found, expected in zip(sight(old, image), sight(model, image), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 if np.size(found) <= 4 else 1)
    ours, theirs = (variants(each, np.float32([image]))["one column"] for each in (old, model))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_each_variant_lacks_what_its_name_says(run):
    model = load_trained(run.model_path)
    large = np.zeros((1, 56, 56, 1), np.float32)
    large[0, 24:52, 4:32, 0] = draw_shapes(5, seed=7)[0][0]
    looks, frames = model.first_look(large)
    ((scale, down, across),) = model.locator(looks).numpy()
    assert min(1 - scale, down, -across) > 0.05
    windows = {
        "one column": (scale, down, across),
        "one column, no position": (scale, 0, 0),
        "one column, no scout": (1, 0, 0),
    }
    found, column = variants(model, large), ZoomColumns(model.reader, zooms=[1])
    for name, window in windows.items():
        features = column(looks, np.float32([window]), originals=large, frames=frames)
        np.testing.assert_allclose(found[name], model.head(features)["logits"], atol=1e-3)


def test_each_look_alone_is_the_classifier_on_that_looks_pixels(shared_folder):
    model = load_trained(boxed_run(shared_folder).model_path)
    # This scout's boxes are so large that, unless enlarged, the window is the first look again.
    model = model.replace(closer_look=model.closer_look.replace(zooms=[3], mirrored=[True]))
    photo = square_photo(99, (255, 0, 0))[0]
    seen = sight(model, photo)
    whole, *alone = variants(model, np.float32([photo])).values()
    np.testing.assert_allclose(keras.ops.softmax(whole), model(photo[None]), atol=1e-4)
    apart = np.abs(alone[0] - alone[1]).max()  # it depends on the run's temperature
    for found, pixels in zip(alone, (seen.first_look, seen.window[:, ::-1]), strict=True):
        expected = model.head(model.reader(np.float32([pixels])))["logits"]
        np.testing.assert_allclose(found, expected, atol=0.1 * apart)
    assert apart > 0.05


def test_with_boxes_real_scenes_come_first_and_agree_with_the_evaluation(shared_folder, tmp_path):
    run = Run(shutil.copytree(boxed_run(shared_folder).folder, tmp_path / "run"))
    analyze.main([str(run.folder)])
    folder = run.folder / "analysis"
    assert (folder / "scout-scenes.png").exists()
    accuracy, scored = accuracies(run, "scenes")
    assert accuracy.index.tolist() == ["whole model", "first look alone", "second look alone"]
    assert accuracy["whole model"] == pytest.approx(scored)

    scales = pd.read_csv(folder / "scout-scales.csv").head(6).set_index("scale")
    answers = pd.read_csv(run.folder / "predictions.csv").query("protocol == 'scenes'")
    medians = 100 * answers.groupby("scale", sort=False)["scout_scale"].median()
    np.testing.assert_allclose(scales["median"], medians, atol=0.05)
