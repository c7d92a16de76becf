"""Configurations that lie in a space, fit under the cap and have not been tried."""

import random
from collections.abc import Iterator, Sequence
from functools import cached_property

from app.models import Task, build_model
from app.recipes.networks import Network
from app.tuning.spaces import Dimension, Space
from app.tuning.trials import Values
from pipelines.errors import UserError

_DRAWS = 1_000


class Sampler:
    def __init__(self, space: Space, classes: int) -> None:
        self.space = space
        self._task = Task(space.shape, classes)
        self._counts: dict[Network, int] = {}

    def parameters(self, values: Values) -> int:
        network, more = self.space.stand_in(values)
        if network not in self._counts:
            self._counts[network] = build_model(network, self._task).count_params()
        return self._counts[network] + more

    def is_affordable(self, values: Values) -> bool:
        cap = self.space.narrowing.max_parameters
        return cap is None or self.parameters(values) <= cap

    def check_not_empty(self) -> None:
        if next(self.untried([], random.Random(0)), None) is None:
            raise UserError(
                f"No network in the space has at most {self.space.narrowing.max_parameters:,} "
                f"parameters. The smallest has {min(map(self.parameters, self._sizes())):,}: "
                "raise --max-parameters."
            )

    def untried(
        self, tried: Sequence[Values], chance: random.Random, near: Values | None = None
    ) -> Iterator[Values]:
        """Every remaining configuration once: random ones, and then the rest in order.

        With `near`, every other random one differs from that in only a value or two.
        """
        seen = {frozenset(values.items()) for values in tried}
        for values in self._candidates(chance, near):
            if (key := frozenset(values.items())) not in seen and self.is_affordable(values):
                seen.add(key)
                yield values

    def _candidates(self, chance: random.Random, near: Values | None) -> Iterator[Values]:
        for draw in range(_DRAWS):
            kept = dict(near) if near and draw % 2 else {}
            for name in chance.sample(sorted(kept), min(2, len(kept))):
                del kept[name]
            yield self._completed(kept, chance)
        # Draws can miss the last few, and only a full scan shows that there are none.
        others = [each for each in self.space.dimensions if not each.adds_weights]
        for size in self._affordable_sizes:
            yield from _combinations(others, size)

    def _completed(self, kept: Values, chance: random.Random) -> Values:
        values: Values = {}
        for each in self.space.dimensions:
            if each.is_active(values):
                is_kept = kept.get(each.name) in each.choices
                values[each.name] = kept[each.name] if is_kept else chance.choice(each.choices)
        return values

    def _sizes(self) -> Iterator[Values]:
        return _combinations([each for each in self.space.dimensions if each.adds_weights], {})

    @cached_property
    def _affordable_sizes(self) -> list[Values]:
        return list(filter(self.is_affordable, self._sizes()))


def _combinations(dimensions: Sequence[Dimension], chosen: Values) -> Iterator[Values]:
    if not dimensions:
        yield chosen
    elif not dimensions[0].is_active(chosen):
        yield from _combinations(dimensions[1:], chosen)
    else:
        for choice in dimensions[0].choices:
            yield from _combinations(dimensions[1:], chosen | {dimensions[0].name: choice})
