"""Linear readers, small data, baselines and `--start-from`, on a frozen backbone that sees colour.

A photo's class is its colour, or else the direction of a bar that this backbone cannot see.
"""

import shutil
from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import scaleproof
from app.exporting.exporter import export_run
from app.models.loading import load_trained
from app.runs import Run
from app.training.variables import values_of
from scaleproof.errors import UserError
from tests.resuming import copied_as_killed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "orange": (1, 0.5, 0)}
BARS = ("across", "down")


def photos(name, count, seed=0):
    random = np.random.default_rng([seed, *name.encode()])
    colours = 60 + 120 * np.array(COLOURS.get(name, 0)) + random.normal(0, 8, (count, 1, 1, 3))
    images = colours + random.normal(0, 6, (count, 16, 16, 3))
    for image in images if name in BARS else ():
        (image if name == "across" else image.swapaxes(0, 1))[random.integers(6, 10)] += 120
    return np.clip(images, 0, 255).astype(np.uint8)


def write(folder, seed=0, **counts):
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for at, image in enumerate(photos(name, count, seed)):
            Image.fromarray(image).save(folder / name / f"{at}.png")
    return folder


def answers(model, name):
    """Its labels for 30 new photos."""
    return model.predict(photos(name, 30, 9))["label"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readers")
    layers = [
        keras.layers.Rescaling(1 / 128, -1),
        keras.layers.AveragePooling2D(16),
        keras.layers.UpSampling2D(),
    ]
    keras.Sequential([keras.Input((None, None, 3)), *layers]).save(folder / "backbone.keras")
    return folder


@pytest.fixture(scope="module")
def train(folder):
    flags = {"backbone": folder / "backbone.keras", "fine_tune": 0, "image_size": 16, "epochs": 2}
    flags |= {"known_rate": 1}
    flags |= {"recipe": "plain", "near_duplicates": False, "mirror": False, "precision": "float32"}
    return partial(scaleproof.train, protocol="unscaled", export_to=folder / "models", **flags)


@pytest.fixture(scope="module")
def bars(folder, train, undrawn_plots):
    return train(write(folder / "bars", across=40, down=40), out=folder / "bars-run", name="bars")


@pytest.fixture(scope="module")
def few(folder, train, undrawn_plots):
    """Two photos a class. The folder `killed` is this run after its first epoch."""
    with copied_as_killed(folder / "few-run", folder / "killed", 1):
        data = write(folder / "few", red=2, green=2, blue=2)
        return train(data, out=folder / "few-run", recipe="robust", export_to=None, export=False)


def test_the_pixels_are_read_where_the_backbone_is_blind_in_every_format(bars, tmp_path):
    pytest.importorskip("tf2onnx")
    pytest.importorskip("ai_edge_litert")
    copy = Run(shutil.copytree(bars.folder, tmp_path / "run"))
    onnx = export_run(copy, export_to=tmp_path, format="onnx") / "model.onnx"
    export_run(copy, export_to=tmp_path, format="litert")  # which compares it with the model
    for model in map(scaleproof.load, (bars, bars.export_path(), onnx)):
        assert all((answers(model, name) == name).all() for name in BARS)


def test_the_report_opens_with_the_baseline_that_is_not_beaten(bars, tmp_path):
    other = scaleproof.evaluate(
        bars, data=write(tmp_path / "new", 5, across=20, down=9), out=tmp_path / "scores"
    )
    own = pd.read_csv(bars.folder / "baselines.csv")
    for table, largest in ((own, 0.5), (other.baselines, 20 / 29)):
        assert table["accuracy"][:3].tolist() == pytest.approx([1, largest, 1])
        assert table["accuracy"][3] < 0.9
        assert table["beaten"][1:3].tolist() == [True, False]
    said = "does not clearly beat a simple baseline, the linear model on small pixels"
    assert said in other.headlines[0]
    page = bars.report_path.read_text()
    assert page.index(said) < page.index("nearest class mean on the backbone")


def test_two_photos_a_class_are_all_trained_on_and_scored_out_of_fold(few):
    model = scaleproof.load(few)
    assert all((answers(model, name) == name).all() for name in model.class_names)
    assert load_trained(few.model_path).pixel_reader is None
    assert len(few.seen()) == few.scales()["images"].iloc[0] == 6
    assert "points wide" in few.report_path.read_text()
    with pytest.raises(UserError, match=r"All 6 images.*few-run kept no test images"):
        scaleproof.evaluate(few)
    with pytest.raises(UserError, match=r"from every image.*train without that run"):
        scaleproof.train(start_from=few, out=few.folder.with_name("again"))


def test_a_killed_cross_validation_ends_as_the_unbroken_one(few, folder):
    resumed = scaleproof.train(out=folder / "killed", resume=True)
    weights = (values_of(load_trained(run.model_path).weights) for run in (few, resumed))
    assert all(map(np.array_equal, *weights))
    scores = (pd.read_csv(run.folder / "predictions.csv") for run in (few, resumed))
    pd.testing.assert_frame_equal(*scores)


def test_a_folds_model_owes_nothing_to_the_labels_of_its_images(train, tmp_path):
    """Noise can be memorised, but not predicted."""
    noise = np.random.default_rng(0).integers(0, 256, (36, 16, 16, 3), np.uint8)
    for at, image in enumerate(noise):
        (tmp_path / "noise" / str(at % 4)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "noise" / str(at % 4) / f"{at}.png")
    run = train(tmp_path / "noise", out=tmp_path / "run", export_to=None, export=False)
    assert pd.read_csv(run.folder / "baselines.csv")["accuracy"].max() < 0.5


def test_one_photo_a_class_is_refused(train, tmp_path):
    with pytest.raises(UserError, match=r"class 'blue'.* at least 2 different images"):
        train(write(tmp_path / "photos", red=3, blue=1), out=tmp_path / "run")


def test_a_new_class_leaves_the_old_ones_as_they_were_and_may_keep_the_name(bars, folder, tmp_path):
    data = write(tmp_path / "photos", red=30)
    for name in BARS:
        shutil.copytree(
            folder / "bars" / name,
            data / name,
            ignore=shutil.ignore_patterns("??.png", "[3-9].png"),
        )
    flags = {"start_from": bars, "out": tmp_path / "run", "export_to": folder / "models"}
    with pytest.raises(UserError, match="--allow-changed-classes"):
        scaleproof.train(data, name="bars", **flags)
    run = scaleproof.train(data, name="bars", allow_changed_classes=True, **flags)
    assert run.export_path() == folder / "models" / "bars" / "2"
    model = scaleproof.load(run.export_path())
    assert all((answers(model, name) == name).all() for name in model.class_names)
    old, new = (load_trained(each.model_path).head for each in (bars, run))
    np.testing.assert_array_equal(old.classifier.kernel, new.classifier.kernel[:, :2])
    unseen = run.seen().keys() - bars.seen().keys()
    assert run.scales()["images"].iloc[0] == len(unseen) < 36
