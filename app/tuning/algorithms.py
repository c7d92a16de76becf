"""Which trial comes next: random search, Bayesian optimisation and Hyperband.

Each answer follows from the seed and the trials so far, so a search has no other state to lose.
KerasTuner's own oracles cannot begin with a given configuration or keep under a cap; its Bayesian
one repeats itself, and its Hyperband promotes nothing in a small space or with few trials.
"""

import itertools
import math
import random
import warnings
from collections.abc import Iterator, Sequence

import keras_tuner as kt
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from app.tuning.sampler import Sampler
from app.tuning.settings import SearchSettings
from app.tuning.spaces import Space
from app.tuning.trials import Trial, Values, ranked

RANDOM_START = 5
"""Scores that Bayesian search wants before it models them."""
_CANDIDATES = 500
_MOST_MODELLED = 200
_HALVING = 3

Bracket = list[tuple[int, int]]
"""The number of trials and the epochs of each round."""


class RandomSearch:
    def __init__(self, sampler: Sampler, trials: int, seed: int) -> None:
        self._sampler, self._space = sampler, sampler.space
        self._trials, self._seed = trials, seed
        self._epochs = self._space.recipe.schedule.epochs

    def propose(self, trials: Sequence[Trial]) -> Trial | None:
        """The next trial. With none, the search is over once the running ones are."""
        if not trials:  # at the full budget, so that the winner can be compared with it
            values = self._space.baseline
            can_win = values in self._space and self._sampler.is_affordable(values)
            return Trial(1, values, self._epochs, self._sampler.parameters(values), can_win)
        return self._next(trials) if len(trials) < self._trials else None

    def _next(self, trials: Sequence[Trial]) -> Trial | None:
        return self._trial(trials, next(self._untried(trials), None), self._epochs)

    def _untried(self, trials: Sequence[Trial], near: Values | None = None) -> Iterator[Values]:
        chance = random.Random(f"{self._seed} {len(trials)}")
        return self._sampler.untried([trial.values for trial in trials], chance, near)

    def _trial(
        self,
        trials: Sequence[Trial],
        values: Values | None,
        epochs: int,
        bracket: int | None = None,
    ) -> Trial | None:
        if values is None:
            return None
        parameters = self._sampler.parameters(values)
        return Trial(len(trials) + 1, values, epochs, parameters, bracket=bracket)


class BayesianSearch(RandomSearch):
    """KerasTuner's Gaussian process and confidence bound, taken over untried configurations."""

    def _next(self, trials: Sequence[Trial]) -> Trial | None:
        best_first = ranked(trials)
        if len(best_first) < RANDOM_START:
            return super()._next(trials)
        candidates = [*itertools.islice(self._untried(trials, best_first[0].values), _CANDIDATES)]
        if not candidates:
            return None
        known = [*best_first[: _MOST_MODELLED // 2], *trials[-_MOST_MODELLED // 2 :]]
        known = [*{trial.number: trial for trial in known}.values()]
        # A trial that failed or still runs counts as a poor one, which sends workers apart. So does
        # one far below the rest, which would otherwise hide the differences among the good ones.
        poor = np.quantile([trial.score for trial in best_first], 0.25)
        scores = [max(trial.score or 0, poor) for trial in known]

        oracle = kt.oracles.BayesianOptimizationOracle(seed=self._seed + 1)  # 0 is no seed
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            oracle.gpr.fit(_points(self._space, [trial.values for trial in known]), scores)
        mean, deviation = oracle.gpr.predict(_points(self._space, candidates), return_std=True)
        return self._trial(
            trials, candidates[np.argmax(mean + oracle.beta * deviation)], self._epochs
        )


class Hyperband(RandomSearch):
    """Successive halving in brackets (Li et al. 2018), sized to the number of trials."""

    def _next(self, trials: Sequence[Trial]) -> Trial | None:
        fresh = next(self._untried(trials), None)
        for index, bracket in enumerate(plan_brackets(self._trials - 1, self._epochs)):
            entrants = [trial for trial in trials if trial.bracket == index]
            offered = [] if fresh is None else [fresh]
            for places, epochs in bracket:
                this_round = [trial for trial in entrants if trial.epochs == epochs]
                started = [trial.values for trial in this_round]
                waiting = [values for values in offered if values not in started]
                if waiting and len(this_round) < places:
                    return self._trial(trials, waiting[0], epochs, index)
                if not all(trial.is_over for trial in this_round):
                    break
                offered = [trial.values for trial in ranked(this_round)]
        return None


def plan_brackets(trials: int, epochs: int) -> list[Bracket]:
    """Brackets of `trials` in all, the most eager first. Each ends at the full `epochs`.

    >>> plan_brackets(19, 9)
    [[(9, 1), (3, 3), (1, 9)], [(5, 3), (1, 9)]]
    """
    most_rounds = next(n for n in itertools.count(1) if _HALVING**n > epochs)
    brackets: list[Bracket] = []
    for rounds in itertools.cycle(range(most_rounds, 0, -1)):
        if not trials:
            break
        fewest = _HALVING ** (rounds - 1)
        budgets = [round(epochs / _HALVING**later) for later in reversed(range(rounds))]
        for entrants in range(math.ceil(most_rounds / rounds * fewest), fewest - 1, -1):
            places = [entrants // _HALVING**earlier for earlier in range(rounds)]
            if sum(places) <= trials:
                brackets.append([*zip(places, budgets, strict=True)])
                trials -= sum(places)
                break
    return brackets


def algorithm_for(settings: SearchSettings, sampler: Sampler, seed: int) -> RandomSearch:
    kinds = {"random": RandomSearch, "bayesian": BayesianSearch, "hyperband": Hyperband}
    return kinds[settings.algorithm](sampler, settings.trials, seed)


def _points(space: Space, configurations: Sequence[Values]) -> np.ndarray:
    """A number becomes its rank from 0 to 1; text, a 0 or 1 for each word that it could have."""
    columns: list[list] = []
    for each in space.dimensions:
        values: list = [configuration.get(each.name) for configuration in configurations]
        if isinstance(each.choices[0], str):
            words = sorted({word for choice in each.choices for word in choice.split()})
            columns += [[word in str(value).split() for value in values] for word in words]
        else:
            ranks = np.linspace(0, 1, len(each.choices))
            columns.append([0 if v is None else np.interp(v, each.choices, ranks) for v in values])
    return np.array(columns, float).T
