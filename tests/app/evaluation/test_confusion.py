import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from app.evaluation.metrics.confusion import (
    commonest_pairs,
    confusion_shares,
    most_confused,
    plot_confusion,
)
from tests.app.evaluation.grids import answers_of


def test_shares_equal_scikit_learns_even_when_only_some_classes_are_shown():
    labels, predicted = np.random.default_rng(0).integers(0, 5, (2, 300))
    expected = confusion_matrix(labels, predicted, normalize="true")
    np.testing.assert_allclose(confusion_shares(labels, predicted, np.arange(5)), expected)
    shown = confusion_shares(labels, predicted, np.array([-1, 1, -1, -1, 0]))
    np.testing.assert_allclose(shown, expected[np.ix_([4, 1], [4, 1])])


def test_the_commonest_mistakes_name_the_classes_to_show():
    labels, predicted = np.array([0, 0, 0, 1, 7, 7, 5]), np.array([0, 0, 0, 2, 3, 3, 5])
    assert most_confused(answers_of(labels, [predicted]), 5) == [7, 3, 1, 2, 0]
    assert commonest_pairs(answers_of(labels, [predicted]), 3) == [
        ("c7", "c3", 2, 2),
        ("c1", "c2", 1, 1),
    ]


@pytest.mark.filterwarnings("error")
def test_memory_does_not_grow_with_the_square_of_the_classes(tmp_path):
    labels = np.arange(20_000)
    answers = answers_of(labels, [np.where(labels % 3, labels, labels // 2)], classes=20_000)
    tracemalloc.start()
    plot_confusion(answers, tmp_path / "confusion.png")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 / 4
