import re

import numpy as np
import pandas as pd

from app.evaluation.results import Results
from tests.app.evaluation.grids import answers_of


def headlines(**right):
    """Each model is right on so many of 200 images at scale 100, and at scale 50."""
    labels = np.arange(200) % 2
    tables = [
        answers_of(
            labels,
            [np.where(np.arange(200) < count, labels, 2) for count in counts],
            scales=(100, 50),
            model=model,
        )
        for model, counts in right.items()
    ]
    return Results(pd.concat(tables, ignore_index=True)).headlines


def test_the_better_model_is_named_whichever_is_the_baseline():
    (said,) = headlines(a=(180, 100), b=(180, 140))
    start = "b is better than a over all scales of p: 80.0% against 70.0%, +10.0 points"
    low, high = re.fullmatch(rf"{re.escape(start)} \(95% interval (.+) to (.+)\)\.", said).groups()
    margin = 196 * 0.5 * np.sqrt(0.2 * 0.8 / 200)
    np.testing.assert_allclose([float(low), float(high)], [10 - margin, 10 + margin], atol=0.3)
    assert headlines(b=(180, 140), a=(180, 100))[0].startswith(start)


def test_a_few_images_make_no_clear_difference():
    for count in (100, 102, 105):
        assert headlines(a=(180, 100), b=(180, count))[0].startswith("No clear difference")


def test_a_win_that_costs_unscaled_accuracy_says_so():
    (said,) = headlines(a=(190, 60), b=(170, 160))
    assert said.startswith("b is better than a")
    assert "On unscaled images, a is better: 95.0% against 85.0%" in said


def test_the_two_best_of_three_are_compared_too():
    said = headlines(a=(180, 100), b=(180, 140), c=(180, 141))
    assert [each.partition(" over")[0] for each in said] == [
        "c is better than a",
        "No clear difference between c and b",
        "b is better than a",
    ]
