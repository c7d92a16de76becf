"""Models from elsewhere, and models whose classes are not just the data's."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from app.evaluation.evaluator import evaluate
from app.evaluation.predictions import class_names_of, is_correct
from app.evaluation.scoring.classes import assumed_order, spelled_as_data
from app.evaluation.settings import EvaluationSettings
from app.exporting.exporter import export_run
from app.inference.settings import ForeignSettings
from pipelines.errors import UserError

RGB = ("red", "green", "blue")


@pytest.fixture
def score(tmp_path):
    """The predictions, and the text of the report."""

    def score(*models, data, vote=False, **flags):
        paths = []
        for model in models:
            if isinstance(model, keras.Model):
                model.save(path := tmp_path / f"their-{len(paths)}.keras")
                model = path
            paths.append(model)
        out, foreign = tmp_path / "out", ForeignSettings(**flags)
        asked = {"protocol": ("unscaled",), "out": out, "vote": vote, "foreign": foreign}
        _, results = evaluate(EvaluationSettings(tuple(paths), str(data), **asked))
        return results.predictions, (out / "report.html").read_text(encoding="utf-8")

    return score


def test_an_answer_outside_the_datas_classes_is_wrong(score, paint, colour_model, tmp_path):
    photos = paint(tmp_path / "photos", counts=(4, 4, 2))
    for file in photos.glob("blue/*"):
        file.rename(photos / "red" / f"blue-{file.name}")
    (photos / "blue").rmdir()
    theirs = colour_model((0, 1, 2, 2))  # ties go to the first, so its last class never wins
    rows, page = score(theirs, data=photos, class_order=(*RGB, "navy"))
    assert is_correct(rows).mean() == 0.8
    assert rows["predicted_class"][~is_correct(rows)].tolist() == ["blue", "blue"]
    assert class_names_of(rows) == ["green", "red", "blue"]
    assert "counts as wrong" in page


@pytest.mark.slow
def test_a_run_and_another_model_vote_on_some_of_their_classes(
    score, paint, make_run, colour_model, tmp_path
):
    run, *_ = make_run(tmp_path / "run", paint(tmp_path / "photos"))
    two = paint(tmp_path / "two", counts=(3, 3), names=("Red", "GREEN"), seed=1)
    order = ("sky", "green", "red")
    rows, _ = score(run.folder, colour_model(), data=two, vote=True, class_order=order)
    assert is_correct(rows).groupby(rows["model"]).sum().tolist() == [6, 6, 6]


def test_outputs_of_one_name_add_up(score, paint, colour_model, tmp_path):
    photos = paint(tmp_path / "photos", counts=(2, 2))
    rows, _ = score(colour_model((0, 0, 1)), data=photos, class_order=("red", "red", "green"))
    assert is_correct(rows).all()
    assert rows["probability"].min() > 0.99


def test_case_is_ignored_only_where_nothing_depends_on_it():
    assert spelled_as_data(["cat", "dog"], ["Cat"]) == ["Cat", "dog"]
    assert spelled_as_data(["a", "A", "b"], ["a", "B"]) == ["a", "A", "B"]
    assert spelled_as_data(["a"], ["A", "a"]) == ["a"]


def test_some_numbered_labels_are_the_outputs_of_those_numbers():
    assert assumed_order("digits", 4, ["1", "3"]) == ("0", "1", "2", "3")
    with pytest.raises(UserError, match="--class-order"):
        assumed_order("digits", 4, ["1", "4"])


@pytest.mark.slow
def test_wide_photos_are_stretched_and_the_report_says_so(score, colour_model, tmp_path):
    for channel, name in enumerate(("blue", "green", "red")):
        (tmp_path / "wide" / name).mkdir(parents=True)
        pixels = np.zeros((16, 64, 3), np.uint8)
        pixels[:, :16, 2 - channel] = 250
        Image.fromarray(pixels).save(tmp_path / "wide" / name / "0.png")
    rows, page = score(colour_model(), data=tmp_path / "wide")
    assert (is_correct(rows).sum(), "stretched to 16x16x3" in page) == (3, True)
    rows, page = score(colour_model(), data=tmp_path / "wide", fit="crop")
    assert (is_correct(rows).sum(), "cropped at the centre" in page) == (1, True)


@pytest.mark.slow
def test_other_pixels_are_advised_only_if_they_help(score, paint, colour_model, tmp_path):
    photos = paint(tmp_path / "photos")
    rows, page = score(colour_model(), data=photos)  # has no layer that rescales, and needs none
    assert is_correct(rows).all()
    assert "--pixel" not in page

    wants_0_to_1 = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.ReLU(max_value=1)])
    wants_0_to_1.add(colour_model())
    _, page = score(wants_0_to_1, data=photos)
    assert "30 with --pixel-range 0 1" in page


def test_a_model_from_pytorch(score, paint, tmp_path):
    model = Path(__file__).parents[1] / "inference/pytorch/default.onnx"
    imagenet = {"pixel_mean": (0.485, 0.456, 0.406), "pixel_std": (0.229, 0.224, 0.225)}
    photos = paint(tmp_path / "photos")
    rows, _ = score(model, data=photos, class_order=RGB, pixel_range=(0, 1), **imagenet)
    assert is_correct(rows).sum() == 30


@pytest.mark.slow
def test_our_onnx_file_knows_its_run_inside_its_export(score, paint, make_run, tmp_path):
    onnx = pytest.importorskip("onnx")
    photos = paint(tmp_path / "photos")
    run, *_ = make_run(tmp_path / "run", photos, class_names=RGB)
    file = export_run(run, export_to=tmp_path / "exports", format="onnx") / "model.onnx"
    rows, page = score(Path(shutil.copy(file, tmp_path)), data=photos)
    assert (is_correct(rows).sum(), "nothing records" in page) == (30, True)
    with pytest.raises(UserError, match="not trained here"):
        score(tmp_path / "model.onnx", data=photos, pixel_range=(0, 1))

    earlier = onnx.load(file)
    del earlier.metadata_props[:]  # as version 0.4 wrote it
    onnx.save(earlier, file.with_name("earlier.onnx"))
    rows, _ = score(run.folder, file, file.with_name("earlier.onnx"), data=photos)
    assert is_correct(rows).groupby(rows["model"]).sum().tolist() == [6, 6, 6]
    assert len(score(file, data=photos)[0]) == 6
