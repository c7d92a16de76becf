import re

import pytest

from app.recipes import PRESETS
from app.train import main, parse_flags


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


def test_help_groups_the_flags_under_plain_titles(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    titles = re.findall(r"(\S+) options\b", capsys.readouterr().out)
    assert {"data", "schedule", "augmentation", "export"} <= set(titles)
    assert not any("plan" in title for title in titles)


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
