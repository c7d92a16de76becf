"""What every search space is made of."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from app.recipes import Recipe
from app.recipes.networks import Network
from app.tuning.settings import Narrowing, flag, spaced
from app.tuning.trials import Value, Values
from pipelines.errors import UserError
from pipelines.settings import Shape


@dataclass(frozen=True)
class Dimension:
    """One setting and its choices. A choice that is a set is written as text, such as "4 2 1"."""

    name: str
    choices: tuple[Any, ...]
    adds_weights: bool = False
    """The parameter count depends on it."""
    only_if: tuple[str, tuple[Any, ...]] | None = None
    """An earlier dimension, and the values of it under which this one has any effect."""

    def is_active(self, values: Values) -> bool:
        return self.only_if is None or values[self.only_if[0]] in self.only_if[1]


class Space:
    """The learning rate, which is all there is to search for a network with no space of its own.

    A subclass adds its network's dimensions. It must give each network one spelling, with sets in
    a fixed order and idle settings inactive, because trials count as equal when their values are.
    """

    narrowed_by: ClassVar[tuple[str, ...]] = ()
    """The fields of `Narrowing` that it reads, besides the learning rate's."""
    rate_multiples: ClassVar[tuple[float, ...]] = tuple(2.0**power for power in range(-4, 5))

    def __init__(self, recipe: Recipe, shape: Shape, narrowing: Narrowing) -> None:
        self.recipe, self.shape, self.narrowing = recipe, shape, narrowing
        usable = (*self.narrowed_by, "try_learning_rate")
        if idle := [name for name in narrowing.lists() if name not in usable]:
            raise UserError(
                f"{flag(idle[0])} does not apply to the recipe {recipe.name}, whose search takes "
                f"{', '.join(map(flag, usable))}."
            )
        rate = recipe.schedule.learning_rate
        ladder = [rate * multiple for multiple in self.rate_multiples]
        rates = choices([float(each) for each in narrowing.try_learning_rate], ladder)
        self.baseline: Values = self.network_values() | {"learning_rate": rate}
        """The recipe as it was given, which is trial one."""
        self.dimensions = (*self.network_dimensions(), Dimension("learning_rate", rates))

    def recipe_for(self, values: Values) -> Recipe:
        schedule = replace(self.recipe.schedule, learning_rate=float(values["learning_rate"]))
        return replace(self.recipe, network=self.network_for(values), schedule=schedule)

    def __contains__(self, values: Values) -> bool:
        active = [each for each in self.dimensions if each.is_active(values)]
        return all(values.get(each.name) in each.choices for each in active)

    def network_dimensions(self) -> list[Dimension]:
        return []

    def network_values(self) -> Values:
        """The values that spell the recipe's own network."""
        return {}

    def network_for(self, values: Values) -> Network:
        return self.recipe.network

    def stand_in(self, values: Values) -> tuple[Network, int]:
        """A network that many configurations share, and how many more parameters this one has.

        Only stand-ins are built to count parameters, so a cap can sift a whole space quickly.
        """
        return self.network_for(values), 0

    def settings(self, values: Values) -> Values:
        """The configuration for a table, named as `train`'s flags are."""
        return dict(values)

    def baseline_title(self) -> str:
        return "the recipe as given"


def choices(given: Iterable[Value], default: Iterable[Value]) -> tuple[Any, ...]:
    """The user's values, or else the default ones, in order and each once."""
    return tuple(sorted(set(given) or set(default)))


def subsets(members: Sequence[int], sizes: Iterable[int]) -> tuple[str, ...]:
    """Each set of `members` that has one of the `sizes`, spelled in the order of `members`."""
    return tuple(spaced(each) for size in sizes for each in itertools.combinations(members, size))


def numbers(spelled: Value) -> tuple[int, ...]:
    return tuple(map(int, str(spelled).split()))
