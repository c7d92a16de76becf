"""Which trial comes next: random search, Bayesian optimisation and Hyperband.

Each answer follows from the seed and the trials so far, so a search has no other state to lose.
KerasTuner's own oracles cannot begin with a given configuration or keep under a cap; its Bayesian
one repeats itself, and its Hyperband promotes nothing in a small space or with few trials.
"""

import math
import random
import warnings
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice

import keras_tuner as kt
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from app.models import Task, build_model
from app.recipes.networks import Network
from app.tuning.spaces import Dimension, Space
from app.tuning.trials import Trial, Values, ranked
from scaleproof.errors import UserError


class RandomSearch:
    """Any configuration that lies in the space, fits under the cap and has not been tried."""

    def __init__(self, space: Space, classes: int, trials: int, seed: int) -> None:
        self.space, self._trials, self._seed = space, trials, seed
        self._task, self._epochs = Task(space.shape, classes), space.recipe.schedule.epochs
        self._counts: dict[Network, int] = {}
        if next(self.untried([]), None) is None:
            raise UserError(
                f"No network in the space has at most {space.narrowing.max_parameters:,} "
                f"parameters. The smallest has {min(map(self.parameters, self._sizes())):,}: "
                "raise --max-parameters."
            )

    def propose(self, trials: Sequence[Trial]) -> Trial | None:
        """The next trial. With none, the search is over once the running ones are."""
        if not trials:  # at the full budget, so that the winner can be compared with it
            values = self.space.baseline
            can_win = values in self.space and self._is_affordable(values)
            return Trial(1, values, self._epochs, self.parameters(values), can_win)
        if len(trials) >= self._trials or not (chosen := self._next(trials)):
            return None
        values, epochs, bracket = chosen
        return Trial(len(trials) + 1, values, epochs, self.parameters(values), bracket=bracket)

    def parameters(self, values: Values) -> int:
        network, more = self.space.stand_in(values)
        if network not in self._counts:
            self._counts[network] = build_model(network, self._task).count_params()
        return self._counts[network] + more

    def untried(self, trials: Sequence[Trial], near: Values | None = None) -> Iterator[Values]:
        """Each remaining configuration once. Every second draw differs little from `near`."""
        seen = {frozenset(trial.values.items()) for trial in trials}
        for values in self._draws(random.Random(f"{self._seed} {len(trials)}"), near or {}):
            if (key := frozenset(values.items())) not in seen and self._is_affordable(values):
                seen.add(key)
                yield values

    def _next(self, trials: Sequence[Trial]) -> tuple[Values, int, int | None] | None:
        """A configuration, its epochs and its bracket."""
        return next(((values, self._epochs, None) for values in self.untried(trials)), None)

    def _is_affordable(self, values: Values) -> bool:
        cap = self.space.narrowing.max_parameters
        return cap is None or self.parameters(values) <= cap

    def _draws(self, generator: random.Random, near: Values) -> Iterator[Values]:
        for draw in range(1_000):
            changed = generator.sample(sorted(near), min(2, len(near)) if draw % 2 else 0)
            values: Values = {}
            for each in filter(lambda each: each.is_active(values), self.space.dimensions):
                kept = draw % 2 and each.name not in changed and near.get(each.name) in each.choices
                values[each.name] = near[each.name] if kept else generator.choice(each.choices)
            yield values
        # Draws can miss the last few, and only a full scan shows that there are none.
        others = [each for each in self.space.dimensions if not each.adds_weights]
        for size in filter(self._is_affordable, self._sizes()):
            yield from _combinations(others, size)

    def _sizes(self) -> Iterator[Values]:
        return _combinations([each for each in self.space.dimensions if each.adds_weights], {})


class BayesianSearch(RandomSearch):
    """KerasTuner's Gaussian process and confidence bound, taken over untried configurations."""

    def _next(self, trials: Sequence[Trial]) -> tuple[Values, int, int | None] | None:
        best = ranked(trials)
        if len(best) < 5 or not (offered := [*islice(self.untried(trials, best[0].values), 500)]):
            return super()._next(trials)
        known = {trial.number: trial for trial in (*best[:100], *trials[-100:])}.values()
        # A trial that failed or still runs counts as a poor one, to diversify workers. So does
        # one far below the rest, which would otherwise hide the differences among the good ones.
        poor = np.quantile([trial.score or 0 for trial in best], 0.25)
        scores = [max(trial.score or 0, poor) for trial in known]
        oracle = kt.oracles.BayesianOptimizationOracle(seed=self._seed + 1)  # 0 is no seed
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            oracle.gpr.fit(_points(self.space, [trial.values for trial in known]), scores)
        mean, deviation = oracle.gpr.predict(_points(self.space, offered), return_std=True)
        return offered[np.argmax(mean + oracle.beta * deviation)], self._epochs, None


class Hyperband(RandomSearch):
    """Successive halving in brackets (Li et al. 2018), sized to the number of trials."""

    def _next(self, trials: Sequence[Trial]) -> tuple[Values, int, int | None] | None:
        fresh = [*islice(self.untried(trials), 1)]
        for index, bracket in enumerate(plan_brackets(self._trials - 1, self._epochs)):
            offered = fresh
            for places, epochs in bracket:
                begun = [each for each in trials if (each.bracket, each.epochs) == (index, epochs)]
                waiting = [each for each in offered if all(each != t.values for t in begun)]
                if waiting and len(begun) < places:
                    return waiting[0], epochs, index
                if not all(trial.is_over for trial in begun):
                    break
                offered = [trial.values for trial in ranked(begun)]
        return None


ALGORITHMS = {"random": RandomSearch, "bayesian": BayesianSearch, "hyperband": Hyperband}


def plan_brackets(trials: int, epochs: int) -> list[list[tuple[int, int]]]:
    """Each bracket's rounds, as (trials, epochs). A round keeps a third, and the last is full.

    >>> plan_brackets(19, 9)
    [[(9, 1), (3, 3), (1, 9)], [(5, 3), (1, 9)]]
    """
    most_rounds = next(n for n in count(1) if 3**n > epochs)
    brackets = []
    for rounds in cycle(range(most_rounds, 0, -1)):
        if not trials:
            break
        fewest = 3 ** (rounds - 1)
        budgets = [round(epochs / 3**later) for later in reversed(range(rounds))]
        for entrants in range(math.ceil(most_rounds / rounds * fewest), fewest - 1, -1):
            places = [entrants // 3**earlier for earlier in range(rounds)]
            if sum(places) <= trials:
                brackets.append([*zip(places, budgets, strict=True)])
                trials -= sum(places)
                break
    return brackets


def _combinations(dimensions: Sequence[Dimension], chosen: Values) -> Iterator[Values]:
    if not dimensions:
        yield chosen
        return
    first = dimensions[0]
    for more in [{first.name: each} for each in first.choices] if first.is_active(chosen) else [{}]:
        yield from _combinations(dimensions[1:], chosen | more)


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
