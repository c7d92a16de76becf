"""A model's pixel scaling and class order are settled before it is scored, or it is not scored."""

import re

import keras
import numpy as np
import pandas as pd
import pytest

from app.evaluation.evaluator import evaluate
from app.evaluation.predictions import is_correct
from app.evaluation.scoring import conventions
from app.evaluation.settings import EvaluationSettings
from app.inference.settings import ForeignSettings
from scaleproof.errors import UserError

pytestmark = pytest.mark.usefixtures("undrawn_plots")
RGB = ("red", "green", "blue")


@pytest.fixture
def score(tmp_path, monkeypatch, caplog):
    """The predictions, and the sources of the images that settled anything."""
    tried, batches = set(), conventions.labelled_batches

    def recorded(source, rows, *settings):
        tried.update(rows["source"])
        return batches(source, rows, *settings)

    monkeypatch.setattr(conventions, "labelled_batches", recorded)
    monkeypatch.setattr("app.evaluation.evaluator.write_report", lambda *_: None)
    caplog.set_level("INFO", "app")

    def score(model, data, *others, per_class=None, **flags):
        model.save(path := tmp_path / "their.keras")
        asked = {"protocol": ("unscaled",), "out": tmp_path / "out", "per_class": per_class}
        asked["foreign"] = ForeignSettings(**flags)
        rows = evaluate(EvaluationSettings((*others, path), str(data), **asked))[1].predictions
        assert not tried & set(rows["source"])
        return rows, tried

    return score


def behind(model, *layers):
    return keras.Sequential([keras.Input((16, 16, 3)), *layers, model])


@pytest.fixture
def wants_0_to_1(colour_model):
    """Red, green and blue, in that order. Larger pixels saturate it."""
    model = colour_model((0, 1, 2), gain=20)
    return behind(model, keras.layers.ReLU(max_value=1))


def test_a_folder_gives_up_some_images_and_the_rest_are_scored(
    score, wants_0_to_1, paint, tmp_path, caplog
):
    rows, tried = score(wants_0_to_1, paint(tmp_path / "photos", (15, 15, 15)))
    assert (len(tried), len(rows), is_correct(rows).all()) == (15, 30, True)
    assert rows["probability"].min() > 0.99
    assert re.search(r"--pixel-range (0|-1) 1.*read as 'red', 'green', 'blue'", caplog.text)


def test_with_both_flags_every_image_is_scored(score, wants_0_to_1, paint, tmp_path):
    rows, tried = score(wants_0_to_1, paint(tmp_path / "p"), pixel_range=(0, 1), class_order=RGB)
    assert (len(tried), is_correct(rows).sum()) == (0, 30)


def test_test_images_never_choose(score, wants_0_to_1, paint, tmp_path):
    paint(tmp_path / "photos/test", (20, 20, 20))
    with pytest.raises(UserError, match=r"too few images.*--pixel-range and --class-order"):
        score(wants_0_to_1, tmp_path / "photos", per_class=2)
    assert not (tmp_path / "out").exists()
    paint(tmp_path / "photos/train", (5, 5, 5), seed=1)
    rows, tried = score(wants_0_to_1, tmp_path / "photos", per_class=2)
    assert ({source.split("/")[0] for source in tried}, is_correct(rows).sum()) == ({"train"}, 6)


def test_beside_a_run_its_training_images_choose(score, wants_0_to_1, paint, make_run, tmp_path):
    run, _, data = make_run(tmp_path / "run", photos := paint(tmp_path / "photos"))
    rows, tried = score(wants_0_to_1, photos, run.folder)
    assert set(rows["source"]) == set(data.rows("test")["source"])
    assert (len(tried), is_correct(rows).all()) == (24, True)


def test_a_group_is_set_aside_whole(score, wants_0_to_1, paint, tmp_path):
    files = sorted(paint(tmp_path / "photos", (12, 12, 12)).glob("*/*.png"))
    table = pd.DataFrame({"path": files, "label": [file.parent.name for file in files]})
    table.assign(group=np.arange(36) // 2).to_csv(tmp_path / "table.csv", index=False)
    rows, tried = score(wants_0_to_1, tmp_path / "table.csv")
    assert len(tried) == 12
    assert set(rows.groupby("group").size()) == {2}


def test_folders_named_by_number_may_run_by_number(score, colour_model, paint, tmp_path):
    photos = paint(tmp_path / "photos", names=("1", "2", "10"))
    assert is_correct(score(colour_model((0, 1, 2)), photos, pixel_range=(0, 255))[0]).all()


def test_bgr_is_found_where_the_class_order_is_known(score, colour_model, paint, tmp_path, caplog):
    rows, _ = score(colour_model((2, 1, 0)), paint(tmp_path / "photos"), class_order=RGB)
    assert is_correct(rows).all()
    assert "--bgr, and its outputs" in caplog.text


def test_a_model_that_rescales_needs_no_pixel_flag(score, colour_model, paint, tmp_path):
    model = behind(colour_model((0, 1, 2), gain=5), keras.layers.Rescaling(1 / 255))
    rows, tried = score(model, paint(tmp_path / "photos", (2, 2, 2)), class_order=RGB)
    assert (len(tried), is_correct(rows).sum()) == (0, 6)


def test_a_model_that_no_setting_suits_is_not_scored(score, colour_model, paint, tmp_path):
    with pytest.raises(UserError, match=r"better than chance.*--pixel-range and --class-order"):
        score(colour_model((0, 0, 0)), paint(tmp_path / "photos"))


def test_an_order_that_few_images_suggest_is_asked_for(score, colour_model, paint, tmp_path):
    photos = paint(tmp_path / "photos", (6, 6, 6))
    with pytest.raises(UserError, match=r"--class-order \(perhaps red green blue\)"):
        score(colour_model((0, 1, 2)), photos, pixel_range=(0, 255))
