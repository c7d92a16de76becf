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
from app.exporting.graph import write_saved_model
from app.inference.settings import ForeignSettings
from app.models import Task, build_model
from app.models.loading import load_trained
from app.recipes.networks import Convnet
from scaleproof.errors import UserError

pytestmark = pytest.mark.usefixtures("undrawn_plots")
RGB = ("red", "green", "blue")


@pytest.fixture
def score(tmp_path):
    """The predictions, and the text of the report."""

    def score(*models, data, vote=False, assume_unseen=False, **flags):
        paths = []
        for model in models:
            if isinstance(model, keras.Model):
                model.save(path := tmp_path / f"their-{len(paths)}.keras")
                model = path
            paths.append(model)
        raw = {"pixel_range": (0, 255)} if "class_order" in flags else {}
        out, foreign = tmp_path / "out", ForeignSettings(**raw | flags)
        asked = {"protocol": ("unscaled",), "out": out, "vote": vote, "foreign": foreign}
        asked["assume_unseen"] = assume_unseen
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
    rows, page = score(colour_model(), data=tmp_path / "wide", class_order=RGB[::-1])
    assert (is_correct(rows).sum(), "stretched to 16x16x3" in page) == (3, True)
    rows, page = score(colour_model(), data=tmp_path / "wide", class_order=RGB[::-1], fit="crop")
    assert (is_correct(rows).sum(), "cropped at the centre" in page) == (1, True)


def test_a_model_from_pytorch(score, paint, tmp_path):
    model = Path(__file__).parents[1] / "inference/pytorch/default.onnx"
    imagenet = {"pixel_mean": (0.485, 0.456, 0.406), "pixel_std": (0.229, 0.224, 0.225)}
    photos = paint(tmp_path / "photos")
    rows, _ = score(model, data=photos, class_order=RGB, pixel_range=(0, 1), **imagenet)
    assert is_correct(rows).sum() == 30


@pytest.fixture(scope="module")
def ours(tmp_path_factory, paint, make_run):
    """A run whose classes are not in alphabetical order, its photos and its export."""
    pytest.importorskip("tf2onnx")
    folder = tmp_path_factory.mktemp("ours")
    run, *_ = make_run(folder / "run", photos := paint(folder / "photos"), class_names=RGB)
    run.stamp(run.model_path)
    return run, photos, export_run(run, export_to=folder / "exports", format="onnx")


@pytest.mark.slow
def test_no_copy_of_our_model_is_scored_on_what_it_saw(score, ours, tmp_path):
    run, photos, version = ours
    bare = shutil.copytree(version, tmp_path / "bare", ignore=shutil.ignore_patterns("assets*"))
    files = [Path(shutil.copy(file, tmp_path)) for file in (version / "model.onnx", run.model_path)]
    for copy in (bare, *files):
        rows, page = score(copy, data=photos)
        assert (len(rows), is_correct(rows).sum(), "nothing records" in page) == (6, 6, False)
    with pytest.raises(UserError, match="not trained here"):
        score(files[0], data=photos, pixel_range=(0, 1))


@pytest.mark.slow
def test_an_earlier_releases_copy_needs_its_run_or_the_users_word(score, ours, tmp_path):
    onnx, (run, photos, version) = pytest.importorskip("onnx"), ours
    model = onnx.load(version / "model.onnx")
    kept = {each.key: each.value for each in model.metadata_props if each.key != "scaleproof_run"}
    onnx.helper.set_model_props(model, kept)  # as 0.5 to 0.7 wrote it
    onnx.save(model, with_card := tmp_path / "with-card.onnx")
    del model.metadata_props[:]  # as 0.4 did
    onnx.save(model, without := tmp_path / "without.onnx")
    write_saved_model(load_trained(run.model_path), tmp_path / "bare", RGB)
    build_model(Convnet(widths=(4,)), Task((16, 16, 3), 3)).save(tmp_path / "saved-anew.keras")

    for copy in (without, tmp_path / "bare", tmp_path / "saved-anew.keras"):
        with pytest.raises(UserError, match="--assume-unseen"):
            score(copy, data=photos, image_size=16)
    with pytest.raises(UserError, match="--assume-unseen"):
        score(with_card, data=photos)
    assert len(score(with_card, data=photos, assume_unseen=True)[0]) == 30
    rows, _ = score(run.folder, with_card, Path(shutil.copy(without, version)), data=photos)
    assert is_correct(rows).groupby(rows["model"]).sum().tolist() == [6, 6, 6]
