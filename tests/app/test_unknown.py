"""`unknown`, doubtful labels and embeddings, on photos whose class is their colour."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import scaleproof
from app import train
from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.models.loading import load_trained
from app.runs import Run
from scaleproof.errors import UserError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "violet": (1, 0, 1)}
FLAGS = "--fine-tune 0 --image-size 16 --epochs 3 --precision float32 --no-near-duplicates"
FLAGS += " --no-mirror --no-scan --protocol seven-scales-mirror"


def photos(name, count, seed=0):
    random = np.random.default_rng([seed, *COLOURS[name]])
    colours = 50 + 150 * np.array(COLOURS[name]) + random.normal(0, 12, (count, 1, 1, 3))
    return np.clip(colours + random.normal(0, 10, (count, 24, 24, 3)), 0, 255).astype(np.uint8)


def write(folder, images, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for at, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{prefix}{at}.png")


def known_share(model, name):
    return np.mean(model.predict(photos(name, 50, seed=9))["label"] != "unknown")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Of red and green, with one green photo among the red of each split."""
    folder = tmp_path_factory.mktemp("colours")
    for seed, (split, count) in enumerate({"train": 40, "validation": 25, "test": 10}.items()):
        for name in ("red", "green"):
            write(folder / "photos" / split / name, photos(name, count, seed))
        write(folder / "photos" / split / "red", photos("green", 1, 5 + seed), "wrong")
    layers = [keras.layers.Rescaling(1 / 128, -1), keras.layers.AveragePooling2D(4)]
    keras.Sequential([keras.Input((None, None, 3)), *layers]).save(folder / "backbone.keras")
    paths = {"data": "photos", "backbone": "backbone.keras", "out": "run", "export-to": "models"}
    train.main([*FLAGS.split(), *(f"--{flag}={folder / name}" for flag, name in paths.items())])
    return Run.open(folder / "run")


def test_another_colour_is_unknown_in_every_format(run, tmp_path):
    pytest.importorskip("tf2onnx")
    pytest.importorskip("ai_edge_litert")
    copy = Run(shutil.copytree(run.folder, tmp_path / "run"))
    onnx = export_run(copy, export_to=tmp_path, format="onnx") / "model.onnx"
    alone = shutil.copyfile(run.model_path, tmp_path / "copy.keras")
    models = [scaleproof.load(path) for path in (run.folder, run.export_path(), onnx, alone)]
    images = np.concatenate([photos(name, 3, seed=9) for name in ("red", "blue")])
    expected = models[0].embed(images)
    assert (expected.shape, expected.dtype) == ((6, 3), np.float32)
    np.testing.assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-5)
    for model in models:
        assert min(known_share(model, name) for name in ("red", "green")) >= 0.9
        assert known_share(model, "blue") == 0
        np.testing.assert_allclose(model.embed(images), expected, atol=1e-4)
    assert "embedding" not in models[1].predict(images)
    assert models[1].embed([]).shape == (0, 3)

    lite = export_run(copy, export_to=tmp_path, format="litert") / "model.tflite"
    outputs = CONVERTERS["litert"].load(lite.read_bytes())(images[:, :16, :16])
    assert outputs["is_known"].tolist() == [True] * 3 + [False] * 3
    assert outputs["label_index"][3:].tolist() == [2] * 3


def test_the_rate_holds_for_the_validation_images(run):
    answers = scaleproof.load(run.export_path()).predict(run.folder.parent / "photos/validation")
    assert answers["is_known"].mean() >= 0.98
    assert load_trained(run.model_path).name == "robust"


def test_wrong_labels_of_every_split_are_listed(run):
    table = pd.read_csv(run.label_issues_path)
    assert sorted(table["split"]) == ["test", "train", "validation"]
    assert table["source"].str.endswith("red/wrong0.png").all()
    assert set(zip(table["label"], table["suggested"], strict=True)) == {("red", "green")}
    section = run.report_path.read_text("utf-8").partition("Doubtful labels")[2]
    section = section.partition("</section>")[0]
    assert section.count("<img") == section.count("Labelled red, looks like green") == 3


def test_evaluate_counts_rejections_and_leaves_other_classes_out_of_the_accuracy(run, tmp_path):
    options = {"data": tmp_path / "new", "out": tmp_path / "out"}
    write(tmp_path / "new/=blue", [*photos("blue", 3), *photos("green", 1, seed=8)])
    alone = scaleproof.evaluate(run.export_path(), **options)
    (row,) = alone.other_classes.drop(columns="model").to_dict("records")
    assert row == {"class": "=blue", "images": 4, "unknown": 0.75, "taken_for": "green"}
    assert "3 of the 4 images of classes that it lacks (75.0%)" in alone.headlines[0]

    write(tmp_path / "new/Red", [*photos("red", 4, seed=8), *photos("red", 1, seed=7) // 3])
    write(tmp_path / "new/green", photos("green", 5, seed=6))
    both = scaleproof.evaluate(run.export_path(), protocol="unscaled", **options)
    assert both.other_classes.equals(alone.other_classes)
    assert both.scales[["images", "accuracy"]].iloc[0].tolist() == [10, 1]
    assert "unknown for 1 of the 10 images of its classes (10.0%)." in both.headlines[-2]
    assert "'=blue,4,0.75,green" in (tmp_path / "out/other_classes.csv").read_text("utf-8")
    assert "<h2>Other classes" in (tmp_path / "out/report.html").read_text("utf-8")


def test_old_classes_stay_known_though_the_new_data_has_few_and_unusual_photos_of_them(
    run, tmp_path
):
    write(tmp_path / "new/blue", photos("blue", 40))
    write(tmp_path / "new/green", photos("green", 12, seed=7))
    write(tmp_path / "new/red", photos("violet", 12))
    options = {"start_from": run.folder, "out": tmp_path / "run", "near_duplicates": False}
    later = scaleproof.train(tmp_path / "new", export=False, protocol="unscaled", **options)
    model = scaleproof.load(later)
    assert min(known_share(model, name) for name in ("red", "green", "blue")) >= 0.9
    assert model.predict(photos("red", 1) // 8)["label"][0] == "unknown"


def test_three_photos_a_class_set_a_threshold_without_a_validation_split(run, tmp_path):
    for name in ("red", "green"):
        write(tmp_path / "few" / name, photos(name, 3))
    paths = {"data": tmp_path / "few", "backbone": run.folder.with_name("backbone.keras")}
    paths["out"] = tmp_path / "run"
    train.main([*FLAGS.split(), "--no-export", *(f"--{x}={path}" for x, path in paths.items())])
    model = scaleproof.load(tmp_path / "run")
    assert min(known_share(model, name) for name in ("red", "green")) >= 0.8
    assert known_share(model, "blue") == 0


def test_only_the_default_on_photos_has_a_rate_unless_it_is_asked_for(run):
    def rate(*flags):
        return train.parse_flags(flags).plan.recipe.known_rate

    assert (rate("--data", "photos"), rate("--data", "photos", "--known-rate", "1")) == (0.98, 1)
    assert rate() == rate("--data", "photos", "--recipe", "sicnn-paper") == 1
    with pytest.raises(UserError, match="--known-rate must be above 0 and at most 1, not 98"):
        rate("--data", "photos", "--known-rate", "98")


def test_a_paper_network_embeds_through_its_run_and_its_export_is_unchanged(colours, picture):
    vectors = scaleproof.load(colours.folder).embed([picture(0), picture(1), picture(0)])
    np.testing.assert_allclose(vectors[0] @ vectors[[0, 2]].T, 1, atol=1e-5)
    assert vectors[0] @ vectors[1] < 0.99
    with pytest.raises(UserError, match="Load the folder of any run"):
        scaleproof.load(colours.export_path()).embed(picture(0))
