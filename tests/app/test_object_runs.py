"""`train` on boxes, from a YOLO export to the objects of a new photo."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import scaleproof
from app.evaluation.metrics.detection import CORNERS, overlaps
from app.exporting.exporter import export_run
from app.models.loading import load_trained
from app.object_stage import object_stage
from app.quantization_check import QuantizationCheck
from scaleproof.errors import UserError
from scaleproof.inference.onnx_files import load_onnx
from scaleproof.inference.predictor import Predictor
from scaleproof.interface.model import Model
from tests.resuming import copied_as_killed
from tests.symbols import write_dinov2, write_mobilenet

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]

NAMES = ("disc", "square")


def scene(seed, count, size=(320, 192), sides=(18, 27)):
    """Symbols in different cells of a grid, and their labels and corners."""
    random, cell = np.random.default_rng(seed), sides[1] + 20
    coarse = random.integers(20, 110, (6, 6, 3)).astype("uint8")
    draw, rows = ImageDraw.Draw(image := Image.fromarray(coarse).resize(size, Image.BICUBIC)), []
    grid = np.array(size) // cell
    for number, place in enumerate(random.choice(grid.prod(), count, replace=False)):
        corner = cell * np.array(divmod(place, grid[1])) + random.integers(2, 18, 2)
        box, label = [*corner, *(corner + random.integers(*sides))], (seed + number) % 2
        draw.rectangle(box, (0, 255, 255)) if label else draw.ellipse(box, (255, 230, 0))
        rows.append([label, *box[:2], box[2] + 1, box[3] + 1])
    return image, np.reshape(rows, (-1, 5))


def write_yolo(folder, count=40, **options):
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for seed in range(count):
        image, rows = scene(seed, seed % 4, **options)
        image.save(folder / f"images/{seed}.png", compress_level=1)
        centres, sides = (rows[:, 1:3] + rows[:, 3:]) / 2, rows[:, 3:] - rows[:, 1:3]
        shares = np.hstack([rows[:, :1], centres / image.size, sides / image.size])
        np.savetxt(folder / f"labels/{seed}.txt", shares, ["%d", *["%.5f"] * 4])
    (folder / "classes.txt").write_text("\n".join(NAMES))
    return folder


@pytest.fixture(scope="module", autouse=True)
def strict_conversion():
    """To survive a failing optimizer, tf2onnx copies the graph before each. Let it raise."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TF2ONNX_CATCH_ERRORS", "FALSE")
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    write_yolo(folder / "small")
    write_dinov2(folder / "dinov2")
    write_mobilenet(folder / "mobilenet")
    return folder


@pytest.fixture(scope="module")
def train(folder):
    small = {"image_size": 16, "epochs": 1, "views": 1, "batch_size": 8, "precision": "float32"}
    small |= {"backbone": folder / "dinov2", "scan_backbone": folder / "mobilenet"}
    return partial(scaleproof.train, **small, validation_fraction=0.2, export=False)


@pytest.fixture(scope="module")
def run(folder, train, undrawn_plots):
    """The folder `killed` is this run as a kill while it learned to read windows would leave it."""
    with copied_as_killed(folder / "run", folder / "killed", 7):
        return train(folder / "small", out=folder / "run", scan_steps=120)


@pytest.fixture(scope="module")
def version(run, folder):
    return export_run(run, export_to=folder / "exports", format="onnx")


@pytest.fixture(scope="module")
def model(version):
    return scaleproof.load(version)


def found_share(objects, rows):
    hits = overlaps(rows[:, 1:], objects[CORNERS].to_numpy()) >= 0.5
    return (hits & (np.array(NAMES)[rows[:, :1]] == objects["label"].to_numpy())).any(1).mean()


def test_the_run_is_scored_on_whole_photos_first(run):
    assert run.manifest().protocols == ("photos", "scenes")
    assert pd.read_csv(run.folder / "objects.csv")["ap50"][0] > 0.75  # on a random backbone
    assert not load_trained(run.model_path).finder.scanner.overview


def test_both_formats_find_hundreds_of_objects_in_a_larger_photo(model, version):
    image, rows = scene(100, 300, (1500, 1100))  # which is scanned in two strips
    objects = model.objects([image])
    assert found_share(objects, rows) > 0.75
    assert len(objects) < 1.4 * len(rows)
    others = Model(Predictor(version)).objects([image])  # the SavedModel
    assert abs(len(others) - len(objects)) <= 2
    assert found_share(others, rows) == pytest.approx(found_share(objects, rows), abs=0.01)


def test_the_label_suits_a_photo_an_empty_photo_and_a_close_up(model):
    (photo, rows), (empty, _) = scene(101, 1), scene(102, 0)
    close_up = photo.crop((rows[0, 1:] + [-1, -1, 1, 1]).tolist())
    labels = model.predict([photo, empty, close_up])["label"].tolist()
    assert labels == ["square", "unknown", "square"]


def test_int8_must_keep_the_average_precision_whatever_the_runs_protocols(
    run, version, monkeypatch
):
    manifest = replace(run.manifest(), protocols=("scenes",))
    monkeypatch.setattr(run, "manifest", lambda: manifest)
    exact = load_onnx(version / "model.onnx")

    def misplacing(images):
        outputs = exact.forward(images)
        return outputs | {"candidate_boxes": outputs["candidate_boxes"] / 2}

    with pytest.raises(UserError, match=r"AP50 on \d+ validation photos is 0\.\d% in int8"):
        QuantizationCheck(run)(exact, replace(exact, forward=misplacing))


def test_a_killed_run_resumes_to_the_same_finder(run, folder, train, monkeypatch):
    def stop_before_scoring(*arguments, **options):
        raise RuntimeError(object_stage(*arguments, **options))

    monkeypatch.setattr("app.workflow.object_stage", stop_before_scoring)
    with pytest.raises(RuntimeError) as stopped:
        train(folder / "small", out=folder / "killed", scan_steps=120, resume=True)
    first, second = load_trained(run.model_path), stopped.value.args[0]
    for ours, theirs in zip(first.finder.get_weights(), second.finder.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert first.detection == second.detection


def test_large_objects_of_one_class_get_an_overview_that_exports(folder, train, tmp_path):
    data = write_yolo(tmp_path / "large", 24, sides=(50, 70))
    run = train(data, out=tmp_path / "run", classes=["disc"], scan_steps=80)
    assert run.manifest().protocols == ("photos",)
    assert load_trained(run.model_path).finder.scanner.overview
    version = export_run(run, export_to=tmp_path / "exports", format="onnx")
    image, rows = scene(200, 4, sides=(50, 70))
    objects = scaleproof.load(version / "model.onnx").objects([image])
    assert found_share(objects.head(2), rows[rows[:, 0] == 0]) == 1


def test_one_class_without_the_scans_network_is_refused_before_a_run(folder, train, tmp_path):
    (broken := tmp_path / "broken").mkdir()
    with pytest.raises(UserError, match="broken"):
        train(folder / "small", out=tmp_path / "run", classes=["disc"], scan_backbone=broken)
    assert not (tmp_path / "run").exists()
