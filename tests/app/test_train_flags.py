import re
from dataclasses import replace

import pytest

from app.recipes import PRESETS
from app.train import main, parse_flags
from scaleproof.errors import UserError


@pytest.mark.parametrize("name", PRESETS)
def test_a_recipe_gives_the_defaults(name):
    assert parse_flags(["--recipe", name]).plan.recipe == PRESETS[name]


def test_flags_change_only_their_own_settings():
    flags = "--widths 4 8 --recipe=sicnn --no-flip --epochs 2 --protocol center-crops --name a"
    plan = parse_flags(flags.split()).plan
    assert (plan.recipe.network.widths, plan.recipe.network.flip) == ((4, 8), False)
    assert plan.recipe.schedule.epochs == 2
    assert plan.recipe.schedule.batch_size == PRESETS["sicnn"].schedule.batch_size
    assert (plan.protocols, plan.export.name, plan.recipe.name) == (("center-crops",), "a", "sicnn")


def help_for(flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*flags.split(), "--help"])
    return capsys.readouterr().out


def listed(text):
    return re.findall(r"^\W (--[\w-]+)", text, re.MULTILINE)


def test_help_opens_with_the_common_flags_and_groups_the_others(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = help_for("--data photos", capsys)
    common = listed(text.partition("data options")[0])
    assert len(common) == 12
    assert {"--data", "--recipe", "--backbone", "--epochs", "--out", "--resume"} < set(common)
    titles = re.findall(r"(\w+) options\b", text)
    assert titles == ["data", "network", "schedule", "augmentation", "scan", "export", "run"]
    assert "Passes over the training images. (default: 20)" in text
    assert "Keep only these classes." in text  # an inherited field's docstring


@pytest.mark.parametrize(
    ("flag", "unused_with", "reason", "used_with"),
    [
        ("--scout-images 64", "--data photos", "--backbone none", "--data photos --backbone none"),
        ("--backbone-rate 0.1", "", "no --backbone", "--data photos --fine-tune 1"),
        ("--backbone-rate 0.1", "--data photos", "frozen", "--backbone hf://timm/resnet18"),
        ("--fills black", "", "--shift", "--shift 0.1"),
        ("--fills black", "--zoom 1 2", "--zoom below 1", "--zoom 0.5 1"),
        ("--off-centre 1", "--recipe plain", "--zoom", "--recipe jitter"),
        ("--unzoomed 0.5", "", "--zoom", "--zoom 1 2"),
        ("--scene-zoom 0.5", "--recipe jitter --close-ups", "--close-ups", "--recipe jitter"),
        ("--close-ups", "--recipe plain", "crops", "--recipe jitter"),
        ("--views 3", "--data photos --no-store-features", "--store-features", "--data photos"),
        ("--store-features", "--data photos --fine-tune 1", "--fine-tune 0", "--data photos"),
        ("--class-map", "--data a --recipe plain --pooling mean", "attention", "--data photos"),
        ("--convolution-rate 2", "--data a --recipe plain --pooling mean", "no convolution", ""),
        ("--gradient exact", "--factors 1", "upscaled", "--factors 2 1"),
        ("--kernel-size 3", "--recipe sicnn-untied", "untied", "--recipe sicnn"),
        ("--scan-steps 80", "--data a --no-scan", "--no-scan", "--data a"),
        ("--scan-steps 80", "--data a --scan-reader backbone", "scratch", "--data a --scan"),
        ("--export-to here", "--no-export", "--no-export", ""),
    ],
)
def test_a_flag_is_offered_only_where_it_does_something(
    flag, unused_with, reason, used_with, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    name = flag.split()[0]
    assert name not in listed(help_for(unused_with, capsys))
    with pytest.raises(UserError, match=f"{name} would do nothing: .*{reason}"):
        parse_flags(f"{unused_with} {flag}".split())
    assert name in listed(help_for(used_with, capsys))
    assert name[2:].replace("-", "_") in parse_flags(f"{used_with} {flag}".split()).plan.typed


@pytest.mark.parametrize(
    ("flag", "needs_boxes"),
    [
        ("--fills black", False),
        ("--off-centre 1", False),
        ("--scout-widths 8", True),
    ],
)
def test_some_flags_depend_on_whether_the_data_has_boxes(flag, needs_boxes):
    plan = parse_flags(f"--data photos {flag}".split()).plan
    plan.refuse_unused_flags(has_boxes=needs_boxes)
    with pytest.raises(UserError, match="boxes"):
        plan.refuse_unused_flags(has_boxes=not needs_boxes)


def test_turning_off_what_is_off_anyway_is_allowed():
    flags = "--data a --recipe plain --pooling mean --no-class-map --unzoomed 0 --views None"
    assert not parse_flags(flags.split()).plan.recipe.network.class_map


@pytest.mark.parametrize("flags", ["--scene-zoom 0.5 --zoom 0.5 1", "--fills black --resume"])
def test_an_unused_flag_begins_no_run(flags, tiny_npz, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--data", str(tiny_npz), "--out", str(tmp_path / "run"), *flags.split()])
    assert "would do nothing" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("begun", "repeated", "conflicts"),
    [
        ("--no-class-map", "--class-map", ["--class-map is True, but the run has False"]),
        ("--no-class-map", "", ["--class-map is True, but the run has False"]),
        ("--scan", "", ["--scan is unset, but the run has True"]),
        ("--seed=1", "", ["--seed is 0, but the run has 1"]),
        ("", "--batch_size 32 --precision auto", []),
        (
            "--backbone hf://a/b",
            "--backbone none",
            ["--backbone is unset, but the run has hf://a/b"],
        ),
        ("--resume --scout-images 64", "--resume --scout-images 64", []),
    ],
)
def test_a_resume_is_held_to_the_flags_of_both_commands(begun, repeated, conflicts):
    stored, asked = (parse_flags(f"--data a {each}".split()).plan for each in (begun, repeated))
    assert asked.conflicts(stored) == conflicts


def test_a_default_that_has_changed_does_not_prevent_a_resume():
    asked = parse_flags(["--seed", "1"]).plan
    schedule = replace(asked.recipe.schedule, epochs=3)
    stored = replace(asked, recipe=replace(asked.recipe, schedule=schedule))
    assert asked.conflicts(stored) == []
    assert replace(asked, typed=None).conflicts(stored) == ["--epochs is 15, but the run has 3"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--epohcs 3", "--epochs"),
        ("--recipe sfcn", "sfcnn"),
        ("--recipe lenet5 --factors 2 1", "--factors"),
        ("--epochs 0", "--epochs must be at least 1, not 0"),
        ("--batch-size -4", "--batch-size must be at least 1"),
        ("--learning-rate nan", "--learning-rate must be"),
        ("--weight-decay inf", "--weight-decay must be"),
        ("--momentum 1", "--momentum must be"),
        ("--rate-drops 4 50", "shares of the run"),
        ("--factors 4 0", "--factors must be at least 1, not 4 0"),
        ("--factors", "--factors must be at least one value"),
        ("--filters 6000", "--filters must be at most 1,024, not 6000"),
        ("--recipe sicnn --column-sizes 3 57", "--column-sizes must be at most 31, not 3 57"),
        ("--recipe maxout --dropout 1", "--dropout must be at least 0 and below 1"),
        ("--recipe sicnn-inc1 --single-column 1", "--single-column must be between"),
        ("--recipe sicnn-inc2 --classifier-epochs 0", "--classifier-epochs must be"),
        ("--recipe sicnn-inc2 --no-tied", "must be --tied"),
        ("--recipe maxout-paper --rate-drops 0.5", "exclude each other"),
        ("--momentum-rise 0.5 0.9", "needs --optimizer sgd"),
        ("--seed -1", "--seed must"),
        ("--recipe sicnn --image-size 4000", "for the recipe sicnn, not 4000"),
    ],
)
def test_a_wrong_flag_is_named(flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(flags.split())
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("native", "side", "expected"),
    [
        ((28, 40), None, (28, 40)),
        ((28, 28), 48, (48, 48)),
        ((8, 8), None, (32, 32)),
        ((28, 500), None, (32, 32)),
        (None, None, (32, 32)),
    ],
)
def test_images_keep_their_size_where_the_recipe_can_afford_it(native, side, expected):
    assert PRESETS["sfcnn"].input_size(native, side) == expected
