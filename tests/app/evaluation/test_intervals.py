import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, bootstrap

from app.evaluation.metrics import intervals
from tests.app.evaluation.grids import marked


def accuracy_interval(correct):
    return intervals.accuracy_interval(marked(correct))


def paired_interval(correct, baseline):
    found = intervals.paired_difference(marked(correct), marked(baseline))
    return found["difference_low"], found["difference_high"]


def simulate(random, images=200, scales=7):
    """Images differ in difficulty, so their copies fail together. True accuracy is 0.75."""
    ease = random.beta(0.6, 0.2, images)
    return random.random((scales, images)) < ease


@settings(max_examples=50, derandomize=True, deadline=None)
@given(right=st.integers(0, 300), wrong=st.integers(0, 300), copies=st.integers(1, 7))
def test_identical_copies_give_wilsons_interval_for_the_images_alone(right, wrong, copies):
    wrong += right == 0
    correct = np.tile(np.arange(right + wrong) < right, (copies, 1))
    wilson = binomtest(right, right + wrong).proportion_ci(method="wilson")
    assert accuracy_interval(correct) == pytest.approx(wilson, abs=1e-9)


def test_independent_copies_count_in_full():
    correct = np.random.default_rng(0).random((7, 5000)) < 0.7
    wilson = binomtest(correct.sum(), correct.size).proportion_ci(method="wilson")
    assert accuracy_interval(correct) == pytest.approx(wilson, abs=2e-4)


def test_the_pooled_interval_covers_the_truth_where_a_naive_one_does_not():
    random = np.random.default_rng(0)
    samples = [simulate(random) for _ in range(400)]

    def coverage(samples):
        return np.mean([low <= 0.75 <= high for low, high in map(accuracy_interval, samples)])

    assert coverage(samples) == pytest.approx(0.95, abs=0.025)
    assert coverage([sample.reshape(1, -1) for sample in samples]) < 0.75


def test_the_paired_interval_equals_a_plain_bootstrap_of_source_images():
    random = np.random.default_rng(1)
    baseline = simulate(random)
    better = baseline | (random.random(200) < 0.3)
    plain = bootstrap(
        (better.mean(axis=0), baseline.mean(axis=0)),
        lambda own, theirs, axis: own.mean(axis) - theirs.mean(axis),
        paired=True,
        method="percentile",
        random_state=random,
    )
    assert paired_interval(better, baseline) == pytest.approx(plain.confidence_interval, abs=3e-3)


def test_repeating_each_copy_does_not_narrow_the_paired_interval():
    random = np.random.default_rng(2)
    first, second = simulate(random, scales=1), simulate(random, scales=1)
    repeated = paired_interval(np.tile(first, (7, 1)), np.tile(second, (7, 1)))
    assert repeated == pytest.approx(paired_interval(first, second))


@pytest.mark.parametrize("differing", range(1, 9))
def test_a_few_gains_leave_out_zero_only_where_the_sign_test_does(differing):
    better, worse = np.ones((7, 150), bool), np.tile(np.arange(150) >= differing, (7, 1))
    is_clear = binomtest(differing, differing).pvalue < 0.05
    assert (paired_interval(better, worse)[0] > 0) == is_clear
    assert (paired_interval(worse, better)[1] < 0) == is_clear


def test_a_model_does_not_differ_from_itself():
    correct = simulate(np.random.default_rng(3))
    assert paired_interval(correct, correct) == (0, 0)


def test_three_copies_of_a_run_do_not_differ_from_one():
    correct = simulate(np.random.default_rng(3))
    thrice = np.tile(correct, (3, 1))
    assert paired_interval(thrice, correct) == pytest.approx((0, 0))
    assert paired_interval(correct, thrice) == pytest.approx((0, 0))


def test_intervals_over_few_long_tracks_cover_the_truth():
    random, covered, naive, paired = np.random.default_rng(0), [], [], []
    for _ in range(100):
        own, rival = (
            marked((random.random((29, 30)) < random.beta(0.6, 0.2, (29, 1))).reshape(1, -1))
            for _ in range(2)
        )
        groups = np.arange(len(own)) // 30
        for found, rows in ((naive, own), (covered, own.assign(group=groups))):
            low, high = intervals.accuracy_interval(rows)
            found.append(low <= 0.75 <= high)
        gain = intervals.paired_difference(own.assign(group=groups), rival.assign(group=groups))
        paired.append(gain["difference_low"] <= 0 <= gain["difference_high"])
    assert min(np.mean(covered), np.mean(paired)) >= 0.9
    assert np.mean(naive) < 0.6
