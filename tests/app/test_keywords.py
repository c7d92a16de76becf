"""Keywords give the settings that the same flags give."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from app import evaluate, train
from app.console import parse
from app.evaluation.settings import EvaluationSettings
from app.flags import read_keywords
from app.keywords import flags_of, with_keywords
from app.recipes import PRESETS
from app.runs import Plan, Run
from scaleproof.errors import UserError


def read(**keywords):
    return read_keywords(train.Flags, Plan(), Run, keywords)


def flags_in_help(main, argv, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*argv, "--help"])
    listed = re.findall(r"^\W --([a-z][\w-]*)", capsys.readouterr().out, re.MULTILINE)
    return {name.replace("-", "_") for name in listed}


@pytest.mark.parametrize("recipe", PRESETS)
def test_every_flag_is_a_keyword_with_the_same_default(recipe, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")  # a wider help has several columns
    flags = read(recipe=recipe)
    assert flags == train.parse_flags(["--recipe", recipe])
    offered = flags_of(flags).keys() - flags.plan.unused_flags()
    assert offered == flags_in_help(train.main, ["--recipe", recipe], capsys)


def test_evaluate_takes_its_flags(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    bare = EvaluationSettings(models=(tmp_path,))
    assert flags_of(bare).keys() - {"models"} == flags_in_help(evaluate.main, [], capsys)
    typed = [str(tmp_path), "--pixel-range", "-1", "1", "--pixel-std", "2", "--per-class", "3"]
    keywords = {"pixel_range": [-1, 1], "pixel_std": 2, "per_class": 3}
    assert with_keywords(bare, keywords) == parse(EvaluationSettings, typed, prog="evaluate")


@pytest.mark.parametrize(
    ("typed", "keywords"),
    [
        ("", {"epochs": None, "mirror": None, "out": None}),
        ("--data a/b --out c", {"data": Path("a/b"), "out": "c"}),
        (
            "--epochs 3 --learning-rate 0.5",
            {"epochs": np.int64(3), "learning_rate": np.float32(0.5)},
        ),
        ("--protocol center-crops --classes cat", {"protocol": "center-crops", "classes": "cat"}),
        ("--by image_pixels", {"by": "image_pixels"}),
        ("--classes 0 1 --factors 2", {"classes": range(2), "factors": 2}),
        ("--zoom 0.5 2 --no-export", {"zoom": np.array([0.5, 2]), "export": False}),
        ("--recipe plain --mirror", {"recipe": "plain", "mirror": True}),
        ("--recipe plain --no-mirror", {"recipe": "plain", "mirror": False}),
        ("--recipe robust --scout-images None", {"recipe": "robust", "scout_images": None}),
        (
            "--recipe robust --backbone hf://a/b --fine-tune 1",
            {"fine_tune": 1, "backbone": "hf://a/b", "recipe": "robust"},
        ),
        (
            "--optimizer sgd --momentum-rise 0.3 0.6",
            {"momentum_rise": (0.3, 0.6), "optimizer": "sgd"},
        ),
    ],
)
def test_keywords_mean_what_flags_mean(typed, keywords):
    given, parsed = read(**keywords), train.parse_flags(shlex.split(typed))
    assert given == parsed
    assert set(given.plan.typed) - {"out"} == set(parsed.plan.typed) - {"out"}


def test_text_stays_text_and_home_is_expanded():
    flags = read(classes=["None", "--epochs", "a b"], out="~/run")
    assert flags.plan.data.classes == ("None", "--epochs", "a b")
    assert flags.out == Path.home() / "run"


def test_a_resume_takes_its_defaults_from_the_run(make_run, tmp_path):
    run = make_run(tmp_path / "run", seed=7)
    flags = read(out=run.folder, resume=True)
    assert (flags.plan.seed, flags.recipe) == (7, "lenet5")
    assert flags == train.parse_flags(["--out", str(run.folder), "--resume"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"epohcs": 3}, "no keyword epohcs. Did you mean epochs?"),
        ({"no_export": True}, "Write export=False"),
        ({"recipe": "lenet5", "factors": 2}, "--factors does not apply to the recipe lenet5"),
        ({"data": "photos", "backbone_rate": 0.1}, "--backbone-rate would do nothing.*--fine-tune"),
        ({"check_mirror": False}, "no keyword check_mirror"),
        ({"recipe": "sfcn"}, "No recipe is named 'sfcn'"),
        ({"epochs": 0}, "--epochs must be at least 1"),
        ({"epochs": 2.5}, "epochs cannot be 2.5.*integer"),
        ({"epochs": True}, "epochs cannot be True"),
        ({"zoom": 2}, "zoom cannot be 2. It needs more values"),
        ({"protocol": "crops"}, "protocol cannot be 'crops'.*seven-scales"),
        ({"class_names": {"a", "b"}}, "order is fixed"),
        ({"data": np.zeros((1000, 1000))}, "data takes no ndarray"),
        ({"recipe": "sicnn", "image_size": 4000}, "for the recipe sicnn, not 4000"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(UserError, match=message):
        read(**keywords)
