import numpy as np
import pytest
from sklearn import metrics as reference

from app.evaluation.metrics import accuracy
from tests.app.evaluation.grids import SCALES, answers_of


def with_accuracy(*percentages):
    return answers_of(np.zeros(100, int), [np.arange(100) >= share for share in percentages])


@pytest.mark.parametrize("seed", range(4))
def test_metrics_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(5, 200, p=[0.5, 0.2, 0.1, 0.1, 0.1])
    guesses = np.where(random.random((7, 200)) < 0.6, labels, random.integers(0, 5, (7, 200)))
    predicted = guesses.clip(max=3)  # the last class is never predicted
    answers = answers_of(labels, predicted, classes=5)

    table = accuracy.scale_table(answers)
    pooled = np.tile(labels, 7), predicted.ravel()
    assert table["scale"].tolist() == [*SCALES, "all"]
    for row, pair in zip(
        table.itertuples(), [(labels, p) for p in predicted] + [pooled], strict=True
    ):
        assert row.images == len(pair[0])
        assert row.accuracy == pytest.approx(reference.accuracy_score(*pair))
        precision = reference.precision_score(*pair, average="macro", zero_division=0)
        assert row.precision == pytest.approx(precision)
        assert row.recall == pytest.approx(reference.balanced_accuracy_score(*pair))

    classes = accuracy.class_table(answers)
    tn, fp, fn, tp = reference.multilabel_confusion_matrix(*pooled).reshape(5, 4).T
    np.testing.assert_allclose(classes["sensitivity"], tp / (tp + fn))
    np.testing.assert_allclose(classes["specificity"], tn / (tn + fp))


@pytest.mark.filterwarnings("error")
def test_a_class_with_no_test_images_has_no_sensitivity_and_lowers_no_average():
    answers = answers_of([0, 2], [[0, 2]] * 7, classes=4)
    assert accuracy.scale_table(answers)[["precision", "recall"]].eq(1).all(axis=None)
    classes = accuracy.class_table(answers)
    assert classes["sensitivity"].isna().tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("percentages", "expected"),
    [
        ((70, 80, 89, 90, 88, 60, 50), (80, 120, 100)),  # exactly two points is within
        ((89, 80, 89, 90, 87, 90, 50), (100, 120, 100)),  # a dip ends the range
        ((70, 91, 80, 85, 70, 60, 50), (140, 140, 140)),
        ((90, 90, 90, 90, 90, 90, 90), (50, 150, 100)),
    ],
)
def test_the_steady_range_is_unbroken_and_holds_the_best(percentages, expected):
    steady = accuracy.steady_range(with_accuracy(*percentages))
    assert (steady.low, steady.high, steady.best_scale) == expected


def test_the_steady_range_reads_as_a_sentence():
    assert str(accuracy.steady_range(with_accuracy(70, 80, 89, 90, 88, 60, 50))) == (
        "Accuracy stays within 2 points of its best (90.0% at 100%) from 80% to 120% scale."
    )


def test_flips_are_ranked_by_the_change_of_scale_then_by_confidence():
    wrong_at = [(), (50,), (100, 120), (80,), (120, 50), (120,)]
    predicted = [[int(scale in wrong) for wrong in wrong_at] for scale in SCALES]
    probability = np.tile([0.9, 0.9, 0.9, 0.9, 0.6, 0.8], (7, 1))
    answers = answers_of([0] * 6, predicted, probability)
    assert accuracy.soonest_flips(answers, 10) == list("3541")


def test_one_class_does_not_fill_the_list_of_flips():
    labels = np.array([0, 0, 1])
    predicted = [labels if scale == 100 else labels + 1 for scale in SCALES]
    answers = answers_of(labels, predicted, np.tile([0.8, 0.9, 0.6], (7, 1)))
    assert accuracy.soonest_flips(answers, 2) == ["1", "2"]


@pytest.mark.parametrize(
    ("counts", "uneven"), [((100, 100), False), ((2, 3), False), ((100, 30), True)]
)
def test_classes_are_uneven_only_beyond_rounding(counts, uneven):
    assert accuracy.is_uneven(np.repeat([0, 1], counts)) is uneven


def test_images_need_not_meet_at_the_same_scales_and_none_need_be_unscaled():
    answers = answers_of([0, 0, 1], [[0, 1, 1], [1, 1, 1]], scales=(70, 35)).drop(index=3)
    table = accuracy.scale_table(answers)
    assert table["images"].tolist() == [3, 2, 5]
    assert table["accuracy"].tolist() == pytest.approx([2 / 3, 1 / 2, 3 / 5])
    assert accuracy.steady_range(answers).best_scale == 70
    assert accuracy.soonest_flips(answers, 5) == []


@pytest.mark.parametrize(
    ("labels", "predicted", "said"),
    [
        ([0] * 28 + [1] * 2, [0] * 30, "always answering 'c0' gets 93.3%"),
        ([0, 1] * 50, [0, 0, 1, 1] * 24 + [0, 1] * 2, "luck alone"),
        ([0, 1] * 50, [0, 0, 1, 1] * 15 + [0, 1] * 20, None),
        ([0] * 28 + [1] * 2, [0] * 29 + [1], None),
        ([0] * 50 + [1] * 4, [0] * 42 + [1] * 12, None),
        ([0, 1], [0, 1], None),
        ([0] * 50, [0] * 49 + [1], None),
    ],
)
def test_a_model_that_guesses_is_said_to(labels, predicted, said):
    sentence = accuracy.guesswork(answers_of(labels, [predicted], scales=(100,)))
    assert said in sentence if said else not sentence
