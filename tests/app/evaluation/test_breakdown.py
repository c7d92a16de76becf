import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binomtest

from app.evaluation.metrics.breakdown import Breakdown, sentences
from app.evaluation.metrics.ranges import bins_of
from app.evaluation.report.display import by_for_display
from app.evaluation.results import Results
from app.evaluation.scoring.columns import check_by, example_columns
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from tests.app.evaluation.grids import answers_of


def answers(correct, **columns):
    labels = np.arange(len(correct)) % 2
    return answers_of(labels, [np.where(correct, labels, 2)], scales=[100]).assign(**columns)


def said(values, chances, column="x", **more):
    """The sentence without its intervals, for answers that are right at just these rates."""
    correct = np.diff(np.floor(np.cumsum(chances) + 1e-6), prepend=0) > 0
    rows = answers(correct, **{column: values}, **more)
    (sentence,) = sentences({"m": Breakdown(rows, column)}, named=False)
    return re.sub(r" \(\d+% to \d+%\)", "", sentence)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["10", "9", "9.0", " 10", "", "2", "2"], ["2", "9", "10", "(empty)"]),
        (["1,5", "-0,25", "unknown"] * 2, ["-0.25", "1.5", "unknown"]),
        (["950", "1,200"] * 2, ["950", "1200"]),
        (["0,950", "1,200"] * 2, ["0.95", "1.2"]),
        (["007", "7", "b", "A"], ["007", "7", "A", "b"]),
        (["", ""], ["(empty)"]),
        (range(120), ["below 40", "40 to 80", "80 and above"]),
    ],
)
def test_cells_fall_into_numbers_ranges_or_categories(cells, labels):
    assert bins_of(pd.Series(cells)).labels == labels


@pytest.mark.parametrize("count", [3, 50, 400, 5000])
def test_every_range_holds_its_numbers_and_enough_of_them(count):
    random = np.random.default_rng(0)
    spiked = np.r_[np.zeros(count), random.random(count // 3 + 1), 1e9]
    for values in (random.lognormal(3, 1, count), random.normal(0, 1e-3, count), spiked):
        bins = bins_of(pd.Series(values))
        edges = np.array([-np.inf, *map(float, bins.edges or bins.labels[1:]), np.inf])
        assert ((edges[bins.codes] <= values) & (values < edges[bins.codes + 1])).all()
        assert np.bincount(bins.codes, minlength=bins.ordered).min() >= max(min(count // 5, 13), 1)


def test_the_sentence_names_where_accuracy_holds_and_falls():
    sizes = np.arange(1600) / 10
    assert said(sizes, np.select([sizes < 10, sizes < 40], [0.5, 0.75], 0.95), "object_pixels") == (
        "By object size, accuracy holds at 95% from 40 pixels up, and falls to 50% below 10 pixels."
    )
    distances = np.repeat(np.arange(1, 10), 100)
    for rates, expected in {
        (9, 9, 9, 9, 9, 9, 9, 5, 5): "holds at 90% from 1 to 7, and falls to 50% from 8 to 9",
        (
            4,
            9,
            9,
            9,
            9,
            9,
            9,
            9,
            6,
        ): "holds at 90% from 2 to 8, and falls to 40% at 1 and to 60% at 9",
        (9, 9, 9, 4, 9, 9, 9, 9, 9): "falls to 40% at 4, and holds at 90% elsewhere",
        (9,) * 9: "holds at 90% with no clear fall: no interval reaches below 82%",
    }.items():
        assert said(distances, np.repeat(rates, 100) / 10) == f"By x, accuracy {expected}."
    assert said(np.repeat(["day", "dusk", "night"], 100), np.repeat([0.9, 0.9, 0.6], 100)) == (
        "By x, accuracy falls to 60% for 'night', and holds at 90% elsewhere."
    )


def test_a_few_images_or_a_few_groups_are_too_few_to_tell():
    assert "too small to tell" in said(np.repeat([1, 2], 5), np.repeat([0.6, 1], 5))
    cameras, rates = np.repeat(["a", "b"], 200), np.repeat([0, 0, 1, 1, 1, 1, 1, 1], 50)
    assert "falls to 50% for 'a'" in said(cameras, rates)
    assert "too small to tell" in said(cameras, rates, group=np.arange(400) // 50)


@pytest.mark.slow
def test_luck_seldom_passes_for_a_fall():
    random, groups = np.random.default_rng(0), np.arange(240) // 4
    alarms = 0
    for _ in range(100):
        correct = random.random(240) < random.beta(2, 0.7, 60)[groups]
        rows = answers(correct, x=random.random(60)[groups], group=groups)
        alarms += "falls" in Breakdown(rows, "x").finding
    assert alarms <= 5


def test_the_table_counts_each_image_once_and_shows_the_weakest_of_many():
    labels, sites = np.arange(400) % 2, np.repeat([f"site {n}" for n in range(40)], 10)
    right = np.where(sites == "site 33", 2, labels)
    rows = answers_of(labels, [1 - labels, right], scales=[50, 100]).assign(site=[*sites] * 2)
    by = Results(rows, by_columns=("site",)).by
    expected = binomtest(0, 10).proportion_ci(method="wilson")
    assert by.set_index("value").loc["site 33", "images":].tolist() == pytest.approx(
        [10, 0, *expected]
    )
    ((title, shown),) = by_for_display(by).items()
    assert title == "Accuracy by site: the 16 weakest of 40"
    assert "site 33" in shown["site"].tolist()


def test_sizes_come_unasked_and_count_the_objects_that_scenes_leaves_out():
    sizes = np.repeat([10, 100], 50)
    close_ups = answers(sizes > 10, object_pixels=sizes).assign(protocol="unscaled")
    results = Results(pd.concat([close_ups[50:].assign(protocol="scenes"), close_ups]))
    assert results.by[["value", "images", "accuracy"]].to_numpy().tolist() == [
        ["10", 50, 0],
        ["100", 50, 1],
    ]
    assert list(Results(answers(sizes > 10, image_pixels=sizes)).breakdowns) == ["image_pixels"]
    assert not Results(answers(sizes > 10, image_pixels=sizes + 200)).breakdowns


def test_guessing_is_judged_on_every_object_and_said_alone():
    close_ups = answers(np.arange(100) < 20, object_pixels=np.arange(100))
    rows = [close_ups[:20].assign(protocol="scenes"), close_ups.assign(protocol="unscaled")]
    (sentence,) = Results(pd.concat(rows)).headlines
    assert sentence.startswith("m is no better than guessing: it is right on 20.0%")


def test_too_small_a_test_set_quotes_a_number_and_not_the_empty_cells():
    sentence = said([1] * 8 + [2] * 8 + [""] * 2, [0.75] * 8 + [1] * 8 + [0.5] * 2)
    assert "it is 75% at 1," in sentence


def test_by_takes_the_label_and_the_group_as_the_table_heads_them(tmp_path):
    for name in "ab":
        Image.fromarray(np.eye(8, dtype=np.uint8) * ord(name)).save(tmp_path / f"{name}.png")
    (tmp_path / "t.csv").write_text("file,Class,group_id\na.png,cat,x\nb.png,dog,y")
    source, by = (
        open_source(settings := DataSettings(str(tmp_path / "t.csv"))),
        ["Class", "group_id"],
    )
    check_by(by, source, settings)
    assert example_columns(source, settings, by)[by].values.tolist() == [["cat", "x"], ["dog", "y"]]
