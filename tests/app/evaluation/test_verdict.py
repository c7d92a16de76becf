import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from app.evaluation.results import Results
from app.evaluation.scoring.runner import Candidate, score
from app.evaluation.scoring.selection import Images
from app.recipes import PRESETS
from app.runs import Run
from scaleproof.inference.classifier import Classifier
from tests.app.evaluation.grids import answers_of


def table(protocol="p", **right):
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
    return pd.concat(tables, ignore_index=True).assign(protocol=protocol)


def headlines(**right):
    return Results(table(**right)).headlines


def test_the_better_model_is_named_whichever_is_the_baseline():
    said, caveat = headlines(a=(180, 100), b=(180, 140))
    assert "not the training seed" in caveat
    start = "b is better than a over all scales of p: 80.0% against 70.0%, +10.0 points"
    low, high = re.fullmatch(rf"{re.escape(start)} \(95% interval (.+) to (.+)\)\.", said).groups()
    margin = 196 * 0.5 * np.sqrt(0.2 * 0.8 / 200)
    np.testing.assert_allclose([float(low), float(high)], [10 - margin, 10 + margin], atol=0.3)
    assert headlines(b=(180, 140), a=(180, 100))[0].startswith(start)


def test_a_few_images_make_no_clear_difference():
    for count in (100, 102, 105):
        (said,) = headlines(a=(180, 100), b=(180, count))
        assert said.startswith("No clear difference")


def test_a_win_that_costs_unscaled_accuracy_says_so():
    said, _ = headlines(a=(190, 60), b=(170, 160))
    assert said.startswith("b is better than a")
    assert "On unscaled images, a is better: 95.0% against 85.0%" in said


def test_the_two_best_of_three_are_compared_too():
    *said, _ = headlines(a=(180, 100), b=(180, 140), c=(180, 141))
    assert [each.partition(" over")[0] for each in said] == [
        "c is better than a",
        "No clear difference between c and b",
        "b is better than a",
    ]


def test_every_protocol_but_the_control_gets_a_verdict():
    tables = [
        table("scenes", a=(180, 100), b=(180, 140)),
        table("scenes-painted-out", a=(100, 100), b=(150, 150)),
        table("seven-scales", a=(180, 170), b=(180, 120)),
        table("unscaled", a=(180,), b=(181,)),
    ]
    *said, _ = Results(pd.concat(tables, ignore_index=True)).headlines
    assert [each.partition(":")[0] for each in said] == [
        "b is better than a over all scales of scenes",
        "a is better than b over all scales of seven-scales",
        "No clear difference between b and a on close-ups",
    ]


def test_another_seed_of_a_recipe_is_not_called_better(paint, make_run, tmp_path):
    def candidate(run, channels):
        def forward(images):
            return {"probabilities": softmax(images.mean((1, 2))[:, channels], 1)}

        return Candidate(Classifier(run.name, forward, data.class_names, data.shape, run=run), data)

    photos = paint(tmp_path / "photos", counts=(16, 16, 16))
    run, _, data = make_run(tmp_path / "first", photos, test_fraction=0.5)
    candidates = [candidate(run, [2, 1, 0])]
    for name, changes in {"reseeded": {}, "other": {"recipe": PRESETS["sfcnn"]}}.items():
        (own := Run(tmp_path / name)).begin(replace(run.manifest(), seed=1, **changes), {})
        candidates.append(candidate(own, [0, 1, 2]))
    said = score(candidates, Images("test", data.rows("test")), ["unscaled"]).headlines
    (reseeded,) = (each for each in said if "than reseeded" in each)
    assert re.match("first scores higher than .* gap comes from the training seed", reseeded)
    (other,) = (each for each in said if "than other" in each)
    assert re.fullmatch(r"first is better than other .*\)\.", other)
