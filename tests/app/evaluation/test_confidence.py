import numpy as np
import pytest

from app.evaluation.metrics import confidence
from tests.app.evaluation.grids import answers_of


@pytest.fixture
def rows():
    """Right on 3 of 4 answers given 55%, and on 3 of 6 given about 95%."""
    probability = [0.55] * 4 + [0.95, 0.95, 0.95, 0.93, 0.97, 0.95]
    return answers_of([0] * 10, [[0, 0, 0, 1, 0, 0, 0, 1, 2, 1]], [probability], scales=[100])


def test_the_calibration_error_weighs_each_bins_gap_by_its_answers(rows):
    errors = confidence.calibration_table(rows)["calibration_error"]
    assert errors.tolist() == pytest.approx([0.4 * 0.2 + 0.6 * 0.45] * 2)


def test_a_threshold_trades_coverage_for_accuracy(rows):
    table = confidence.threshold_table(rows).query("scale == 100").set_index("threshold")
    kept = table.loc[[0, 0.6, 0.95, 0.99], ["coverage", "accuracy"]]
    np.testing.assert_allclose(kept, [[1, 0.6], [0.6, 0.5], [0.5, 0.6], [0, np.nan]])


def test_the_surest_mistakes_are_grouped_by_their_classes(rows):
    pairs = confidence.confident_mistakes(rows, 3)
    assert [pair["source"].tolist() for pair in pairs] == [["9", "7"], ["8"]]


def test_luck_alone_gives_a_calibrated_model_about_the_stated_error():
    random = np.random.default_rng(0)
    probability = random.uniform(0.3, 1, (1, 300))
    draws = [
        answers_of([1] * 300, random.random((1, 300)) < probability, probability) for _ in range(50)
    ]
    mean = np.mean([*map(confidence.calibration_error, draws)])
    assert confidence.error_by_luck(draws[0]) == pytest.approx(mean, rel=0.15)
