"""`analyze` on each kind of `robust`."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest

from app import analyze, train
from app.analysis.parts import each_look, variants
from app.analysis.scouting import sight
from app.layers.looks.zoom_columns import view
from app.models.loading import load_trained
from app.runs import Run
from tests.boxed import boxed_run, square_photo
from tests.conftest import draw_shapes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tiny_npz, tmp_path_factory):
    folder = tmp_path_factory.mktemp("robust") / "run"
    flags = "--recipe robust --batch-size 12 --scout-widths 8 8 --scout-images 600 --widths 8 8"
    flags += " --epochs 25 --fills black --no-export"
    train.main([*flags.split(), "--data", str(tiny_npz), "--out", str(folder)])
    return Run.open(folder)


def accuracies(run, protocol):
    """Of each variant, and as `train` scored the run."""
    parts = pd.read_csv(run.folder / "analysis/parts.csv").set_index(["protocol", "variant"])
    scored = pd.read_csv(run.scales_path).set_index(["protocol", "scale"])
    return parts.loc[protocol]["accuracy"], scored["accuracy"][protocol, "all"]


def test_analyze_measures_the_scout_and_each_part(run, make_run, tmp_path):
    own, stored = Run(shutil.copytree(run.folder, tmp_path / "run")), run.manifest()
    layers = [keras.layers.Flatten(), keras.layers.Dense(3, name="logits"), keras.layers.Softmax()]
    images = keras.Input(stored.input_shape)
    model = keras.Model(images, layers[2](layers[1](layers[0](images))))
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


def test_a_stored_model_with_a_fixed_input_has_the_same_parts(run):
    model, pixels = load_trained(run.model_path), keras.Input((28, 28, 1))
    scout, columns = (type(layer).from_config(layer.get_config()) for layer in model.layers[2:4])
    old = keras.Model(pixels, model.get_layer("logits")(columns(pixels, scout(pixels))))
    old.set_weights(model.get_weights())
    image = draw_shapes(1, seed=7)[0][0, ..., None]
    for found, expected in zip(sight(old, image), sight(model, image), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 if np.size(found) <= 4 else 1)
    ours, theirs = (variants(each)["one column"](np.float32([image])) for each in (old, model))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_each_variant_lacks_what_its_name_says(run):
    model = load_trained(run.model_path)
    large = np.zeros((1, 56, 56, 1), np.float32)
    large[0, 24:52, 4:32, 0] = draw_shapes(5, seed=7)[0][0]
    looks, frames = model.get_layer("first_look")(large)
    ((scale, down, across),) = model.get_layer("scout")(looks).numpy()
    assert min(1 - scale, down, -across) > 0.05
    trunk, logits = model.get_layer("columns").classifier, model.get_layer("logits")
    windows = {
        "one column": (scale, down, across),
        "one column, no position": (scale, 0, 0),
        "one column, no scout": (1, 0, 0),
    }
    for name, window in windows.items():
        expected = logits(trunk(view(looks, np.float32([window]), large, frames)))
        np.testing.assert_allclose(variants(model)[name](large), expected, atol=1e-4)


def test_each_look_alone_is_the_classifier_on_that_looks_pixels(shared_folder):
    model = load_trained(boxed_run(shared_folder).model_path)
    photo = square_photo(99, (130, 120, 0))[0]
    layer, seen = model.get_layer("second_look"), sight(model, photo)
    whole, *alone = np.log(each_look(model)(photo[None]).numpy()[0])
    np.testing.assert_allclose(whole, np.log(model(photo[None])[0]), atol=1e-4)
    window = seen.window[:, ::-1] if layer.flip else seen.window
    apart = np.abs(alone[0] - alone[1]).max()  # it depends on the run's temperature
    classifier = keras.Model(layer.output[0], model.output)
    for found, pixels in zip(alone, (seen.first_look, window), strict=True):
        x = layer.pooling(layer.trunk(np.float32(pixels[None])))[0]
        np.testing.assert_allclose(found, np.log(classifier(x)[0]), atol=0.3 * apart)
    assert apart > 0.005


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
