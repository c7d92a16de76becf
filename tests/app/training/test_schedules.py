import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from app.recipes import Schedule
from app.training.schedules import learning_rates


def whole_run(schedule, steps):
    return np.concatenate([learning_rates(schedule, e, steps) for e in range(schedule.epochs)])


def test_drops_fall_on_the_papers_epochs():
    schedule = Schedule(epochs=100, learning_rate=1e-2, warmup=0, rate_drops=(0.5, 0.04))
    expected = np.repeat([1e-2, 1e-3, 1e-4], [4 * 7, 46 * 7, 50 * 7])
    np.testing.assert_allclose(whole_run(schedule, 7), expected, rtol=1e-6)


def test_cosine_halves_the_rate_midway_after_the_warmup():
    rates = whole_run(Schedule(epochs=10, learning_rate=1, warmup=0.2), 10)
    np.testing.assert_allclose(rates[[0, 9, 19, 60]], [0.05, 0.5, 1, 0.5], rtol=1e-6)
    assert rates[-1] < 1e-3


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 6), st.integers(1, 30), st.floats(0, 0.99))
def test_every_step_learns_and_the_rate_rises_once_to_its_peak(epochs, steps, warmup):
    rates = whole_run(Schedule(epochs=epochs, learning_rate=0.5, warmup=warmup), steps)
    peak = rates.argmax()
    assert rates.min() > 0
    assert rates[peak] == 0.5
    assert (np.diff(rates[: peak + 1]) > 0).all()
    assert (np.diff(rates[peak:]) <= 0).all()
