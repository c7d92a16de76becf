import doctest
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.tuning import algorithms
from app.tuning.algorithms import BayesianSearch, Hyperband, RandomSearch, plan_brackets
from app.tuning.trials import winner

ALGORITHMS = pytest.mark.parametrize("algorithm", [RandomSearch, BayesianSearch, Hyperband])


@pytest.fixture(scope="module")
def capped(sampler_for):
    return sampler_for(max_parameters=112_000, try_filters=(4, 6))


def landscape(trial):
    """A score that likes the exact gradient, a stack of factor 1 and a rate of 0.004."""
    values = trial.values
    distance = abs(math.log2(values["learning_rate"] / 4e-3))
    return (
        0.5 + (values.get("gradient") == "exact") / 10 + ("kernel_1" in values) / 10 - distance / 20
    )


def play(algorithm, score=landscape, workers=1):
    """Run a search to its end with `score` in place of training. None is a failure."""
    trials = []
    while True:
        while sum(not each.is_over for each in trials) < workers:
            if (trial := algorithm.propose(trials)) is None:
                break
            trials.append(replace(trial, status="running"))
        if (oldest := next((each for each in trials if not each.is_over), None)) is None:
            return trials
        status = "failed" if score(oldest) is None else "completed"
        trials[oldest.number - 1] = replace(oldest, status=status, score=score(oldest))


@ALGORITHMS
def test_a_search_begins_with_the_paper_and_keeps_to_its_limits(capped, algorithm):
    trials = play(algorithm(capped.space, 10, 14, seed=0), workers=3)
    assert [trial.number for trial in trials] == list(range(1, 15))
    assert (trials[0].values, trials[0].epochs) == (capped.space.baseline, 9)
    assert len({(capped.space.recipe_for(each.values), each.epochs) for each in trials}) == 14
    assert all(each.parameters <= 112_000 and each.values in capped.space for each in trials)
    assert winner(trials).epochs == 9


@ALGORITHMS
def test_a_small_space_is_used_up_and_its_best_wins_at_the_full_budget(sampler_for, algorithm):
    rates = (1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 4e-3, 2e-2)
    trials = play(algorithm(sampler_for("lenet5", try_learning_rate=rates).space, 10, 100, seed=0))
    assert {trial.values["learning_rate"] for trial in trials} == set(rates)
    assert len(trials) == len({(each.values["learning_rate"], each.epochs) for each in trials})
    assert (winner(trials).values["learning_rate"], winner(trials).epochs) == (4e-3, 9)


@ALGORITHMS
def test_failures_do_not_stop_a_search(capped, algorithm):
    trials = play(
        algorithm(capped.space, 10, 14, seed=0), lambda t: None if t.number % 3 == 1 else 0.5
    )
    assert len(trials) == 14
    assert winner(trials).epochs == 9


@ALGORITHMS
def test_the_next_trial_follows_from_the_trials_so_far(capped, algorithm):
    trials = play(algorithm(capped.space, 10, 7, seed=0))
    assert algorithm(capped.space, 10, 7, seed=0).propose(trials[:6]).values == trials[6].values
    assert algorithm(capped.space, 10, 7, seed=1).propose(trials[:1]).values != trials[1].values


@pytest.mark.parametrize("limits", [{"max_parameters": 100_000}, {"try_filters": (2,)}])
def test_a_baseline_outside_the_limits_is_trained_but_cannot_win(sampler_for, limits):
    sampler = sampler_for(try_stacks=(1, 3), **limits)
    trials = play(RandomSearch(sampler.space, 10, 3, seed=0), lambda trial: 1 / trial.number)
    assert trials[0].values == sampler.space.baseline
    assert winner(trials).number == 2


@pytest.mark.slow
def test_bayesian_search_learns_where_the_good_trials_are(capped):
    def late_mean(algorithm):
        return sum(trial.score for trial in play(algorithm(capped.space, 10, 22, seed=0))[12:]) / 10

    assert late_mean(BayesianSearch) > late_mean(RandomSearch) + 0.05


def test_hyperband_promotes_the_best_third(capped):
    trials = play(
        Hyperband(capped.space, 10, 14, seed=0), lambda trial: trial.parameters % 997 / 997
    )
    first, second, third = trials[1:10], trials[10:13], trials[13:]
    assert [trial.epochs for trial in trials[1:]] == [1] * 9 + [3] * 3 + [9]
    best = [trial.values for trial in sorted(first, key=lambda trial: -trial.score)]
    assert [trial.values for trial in second] == best[:3]
    assert third[0].values == best[0]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 300), st.integers(1, 250))
def test_brackets_spend_every_trial_and_end_at_the_full_budget(trials, epochs):
    brackets = plan_brackets(trials, epochs)
    assert sum(places for bracket in brackets for places, _ in bracket) == trials
    for bracket in brackets:
        places, budgets = zip(*bracket, strict=True)
        assert list(budgets) == sorted(set(budgets))
        assert (min(places) >= 1, budgets[0] >= 1, budgets[-1]) == (True, True, epochs)


def test_the_docstrings_example():
    assert doctest.testmod(algorithms) == (0, 1)
