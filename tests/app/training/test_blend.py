import numpy as np
import pytest
from sklearn.linear_model import Ridge

from app.training.blend import Blend, HeldOut
from app.training.ridge import PENALTIES, CrossValidatedRidge, scores

LABELS = np.arange(300) % 3


def reader(signal, seed):
    """Scores (1, images, classes) with that much signal in noise of deviation 1."""
    return signal * np.eye(3)[LABELS] + np.random.default_rng(seed).normal(size=(1, 300, 3))


def weights(head, probe, pixels):
    ridges = (np.stack([reader(each, seed)] * 2) for seed, each in enumerate((probe, pixels)))
    held_out = HeldOut(LABELS, *ridges, reader(head, 2))
    return Blend(np.zeros(3), balanced=False).fitted(held_out, held_out, 0.5).weights


@pytest.mark.parametrize("width", [4, 200])
def test_each_fold_is_scored_by_a_ridge_regression_of_the_others(width):
    features = np.random.default_rng(0).normal(3, 2, (1, 30, width)).astype("float32")
    labels, folds = LABELS[:30], np.arange(30) // 6
    ridge = CrossValidatedRidge(features, labels, folds, 3)
    for at, penalty in enumerate(PENALTIES):
        x, y = features[0, 6:], np.eye(3)[labels[6:]] - 1 / 3
        expected = Ridge(penalty * x.var(axis=0).sum()).fit(x, y).predict(features[0, :6])
        np.testing.assert_allclose(ridge.held_out[at, 0, :6], expected, atol=1e-3)
        assert not np.allclose(scores(features[0, :6], ridge.kernels[at, -1]), expected, atol=1e-2)


def test_independent_readers_count_by_their_signal():
    assert weights(1, 1, 2)[:3] == pytest.approx((1, 1, 2), abs=0.4)


def test_a_reader_of_noise_is_left_out():
    assert weights(2, 2, 0).pixels == 0
    assert weights(0, 0, 2)[:2] == pytest.approx((0, 0), abs=0.15)
