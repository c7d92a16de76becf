"""What a search may change. To give a network a space, subclass `Space` and add it to `SPACES`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from app.layers.papers.pyramid import kernel_sizes_that_fit, stack_axis
from app.recipes import Recipe
from app.recipes.networks import Network, PooledColumns, Robust, Sfcnn, Sicnn
from app.recipes.rules import flag, require, spaced
from app.tuning.settings import Narrowing
from app.tuning.trials import Values
from scaleproof.errors import UserError
from scaleproof.shapes import Shape

_UPSCALING = {
    "interpolation": ("bilinear", "nearest", "bicubic"),
    "gradient": ("signed_max", "max", "exact"),
}


@dataclass(frozen=True)
class Dimension:
    """One setting and its choices. A choice that is a set is written as text, such as "4 2 1"."""

    name: str
    choices: tuple[Any, ...]
    adds_weights: bool = False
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
    """The `--try` flags that it reads, besides the learning rate's."""
    published: ClassVar[tuple[str, Network] | None] = None

    def __init__(self, recipe: Recipe, shape: Shape, narrowing: Narrowing) -> None:
        self.recipe, self.shape, self.narrowing = recipe, shape, narrowing
        self.given: Any = recipe.network
        usable = [f"try_{name}" for name in (*self.narrowed_by, "learning_rate")]
        for name, values in vars(narrowing).items():
            if values and name.startswith("try_") and name not in usable:
                raise UserError(
                    f"{flag(name)} does not apply to the recipe {recipe.name}, whose search takes "
                    f"{', '.join(map(flag, usable))}."
                )
        rate, reach = recipe.schedule.learning_rate, 2 if self.narrowed_by else 4
        ladder = [rate * 2.0**power for power in range(-reach, reach + 1)]
        rates = tuple(map(float, self.choices("learning_rate", *ladder)))
        self.dimensions = (*self.network_dimensions(), Dimension("learning_rate", rates))
        self.baseline = self.network_values(self.given) | {"learning_rate": rate}
        self.baseline_title = "the recipe as given"
        if (
            self.published
            and self.network_values(self.published[1]).items() < self.baseline.items()
        ):
            self.baseline_title = self.published[0]

    def __contains__(self, values: Values) -> bool:
        active = [each for each in self.dimensions if each.is_active(values)]
        return all(values.get(each.name) in each.choices for each in active)

    def recipe_for(self, values: Values) -> Recipe:
        schedule = replace(self.recipe.schedule, learning_rate=float(values["learning_rate"]))
        return replace(self.recipe, network=self.network_for(values), schedule=schedule)

    def choices(self, name: str, *default: Any) -> tuple[Any, ...]:
        """The values of a `--try` flag, or else the default ones, in order and each once."""
        return tuple(sorted(set(getattr(self.narrowing, f"try_{name}") or default)))

    def sizes(self, name: str, *default: int) -> tuple[int, ...]:
        """`choices` that the input has room for."""
        side, asked = min(self.shape[:2]), self.choices(name)
        rule = f"no larger than the input's {side} pixels"
        require(max(asked, default=0) <= side, f"try_{name}", asked, rule)
        return self.choices(name, *(size for size in default if size <= side))

    def subsets(self, name: str, own: int, members: Sequence[int], of: str) -> tuple[str, ...]:
        """Each set of `members` with as many as the flag `name` allows."""
        counts = self.choices(name, 1, 2, 3, 4, own)
        if counts[0] > len(members):
            raise UserError(
                f"--try-{name} {spaced(counts)} needs more {of} than {spaced(tuple(members))}, "
                "since each has its own. Allow more of them."
            )
        return tuple(spaced(each) for n in counts for each in itertools.combinations(members, n))

    def network_dimensions(self) -> list[Dimension]:
        return []

    def network_values(self, network: Any) -> Values:
        """The inverse of `network_for`."""
        return {}

    def network_for(self, values: Values) -> Network:
        return self.given

    def stand_in(self, values: Values) -> tuple[Network, int]:
        """A network that many configurations share, and how many more parameters this one has.

        Only stand-ins are built to count parameters, so a cap can sift a whole space quickly.
        """
        return self.network_for(values), 0

    def settings(self, values: Values) -> Values:
        """The configuration for a table, named as `train`'s flags are."""
        return values


class Pyramids(Space):
    """A set of factors, largest first, and on a square input a kernel size for each."""

    narrowed_by = ("stacks", "factors", "kernel_sizes", "filters", *_UPSCALING)
    published = "the paper's pyramid", Sfcnn()

    def network_dimensions(self) -> list[Dimension]:
        own, (height, width, _) = self.given.factors, self.shape
        require(
            len(set(own)) == len(own),
            "factors",
            own,
            "different in a search, each stack with its own factor",
        )
        if height != width and (self.given.kernel_sizes or self.narrowing.try_kernel_sizes):
            raise UserError("Kernel sizes are searched only on a square input: give --image-size.")
        kernels = self._kernels_by_factor()
        pyramids = self.subsets("stacks", len(own), sorted(kernels, reverse=True), "factors")
        dimensions = [Dimension("factors", pyramids, adds_weights=True)]
        for factor, sizes in kernels.items() if height == width else ():
            having = tuple(each for each in pyramids if factor in _numbers(each))
            dimensions.append(Dimension(f"kernel_{factor}", sizes, True, ("factors", having)))
        filters = self.choices("filters", 2, 4, 6, 8, 12, self.given.filters)
        upscaled = ("factors", tuple(each for each in pyramids if each != "1"))
        ways = [Dimension(n, self.choices(n, *_UPSCALING[n]), False, upscaled) for n in _UPSCALING]
        return [*dimensions, Dimension("filters", filters, True), *(ways if upscaled[1] else ())]

    def network_values(self, network: Sfcnn) -> Values:
        (height, width, _), factors = self.shape, network.factors
        sizes = network.kernel_sizes or [stack_axis(height, each).kernel for each in factors]
        values: Values = {"factors": spaced(tuple(sorted(factors, reverse=True)))}
        values |= {f"kernel_{f}": n for f, n in zip(factors, sizes, strict=True) if height == width}
        names = ("filters", *(_UPSCALING if factors != (1,) else ()))
        return values | {name: getattr(network, name) for name in names}

    def network_for(self, values: Values) -> Sfcnn:
        factors = _numbers(values["factors"])
        kernels = tuple(values[name] for f in factors if (name := f"kernel_{f}") in values)
        others = {name: values[name] for name in ("filters", *_UPSCALING) if name in values}
        return replace(self.given, factors=factors, kernel_sizes=kernels or None, **others)

    def stand_in(self, values: Values) -> tuple[Sfcnn, int]:
        """One stack of 1x1 filters that hands as many channels to the rest of the network."""
        network, (height, width, channels) = self.network_for(values), self.shape
        areas = [size**2 for size in network.kernel_sizes or ()] or [
            stack_axis(height, f).kernel * stack_axis(width, f).kernel for f in network.factors
        ]
        pointwise = Sfcnn(filters=network.filters * len(areas), factors=(1,), kernel_sizes=(1,))
        return pointwise, network.filters * channels * (sum(areas) - len(areas))

    def settings(self, values: Values) -> Values:
        kernels = spaced(self.network_for(values).kernel_sizes or ())
        others = {name: values.get(name, "") for name in ("filters", *_UPSCALING, "learning_rate")}
        return {"factors": values["factors"], "kernel_sizes": kernels} | others

    def _kernels_by_factor(self) -> dict[int, tuple[int, ...]]:
        """The factors that can be used, with the kernel sizes of each."""
        side, own = min(self.shape[:2]), self.network_values(self.given)
        factors = self.sizes("factors", 1, 2, 3, 4, 6, 8, *self.given.factors)
        fitting = {factor: tuple(kernel_sizes_that_fit(side, factor)) for factor in factors}
        kept = {}
        for f, sizes in fitting.items():
            wanted = self.choices("kernel_sizes", *sizes[:4], own.get(f"kernel_{f}", sizes[0]))
            kept[f] = tuple(size for size in wanted if size in sizes)
        unused = set(self.narrowing.try_kernel_sizes).difference(*kept.values())
        causes = [f"No factor can have a kernel of {size}" for size in sorted(unused)]
        causes += [f"No kernel fits factor {f}" for f in self.choices("factors") if not kept[f]]
        if causes:
            fits = "; ".join(f"factor {f}: {spaced(sizes[:4])}" for f, sizes in fitting.items())
            raise UserError(f"{causes[0]} at {side} pixels. The smallest that fit are {fits}.")
        return {factor: sizes for factor, sizes in kept.items() if sizes}


class Columns(Space):
    """The canonical filters' size, a set of column sizes, and whether columns have twins."""

    narrowed_by = ("kernel_sizes", "columns", "column_sizes", "flip")
    published = "the paper's columns", Sicnn()

    def network_dimensions(self) -> list[Dimension]:
        given = self.given
        if self.narrowing.try_kernel_sizes and not given.tied:
            raise UserError("Untied columns have no canonical size. Drop --try-kernel-sizes.")
        canonical = self.sizes("kernel_sizes", given.kernel_size, *(3, 5, 7) * given.tied)
        sizes = self.sizes("column_sizes", 3, 5, 7, 9, *given.column_sizes)
        columns = self.subsets("columns", len(given.column_sizes), sizes, "sizes")
        return [
            Dimension("kernel_size", canonical, adds_weights=True),
            Dimension("column_sizes", columns, adds_weights=True),
            Dimension("flip", self.choices("flip", "yes", "no"), adds_weights=True),
        ]

    def network_values(self, network: Sicnn) -> Values:
        sizes, flip = spaced(tuple(sorted(network.column_sizes))), "yes" if network.flip else "no"
        return {"kernel_size": network.kernel_size, "column_sizes": sizes, "flip": flip}

    def network_for(self, values: Values) -> Sicnn:
        sizes, flip = _numbers(values["column_sizes"]), values["flip"] == "yes"
        return replace(self.given, kernel_size=values["kernel_size"], column_sizes=sizes, flip=flip)


class Ladders(Space):
    """The range and the spacing of pooled columns, and how many of them a prediction reads."""

    narrowed_by = ("octaves", "columns_per_octave", "read_columns")

    def network_dimensions(self) -> list[Dimension]:
        usual = zip(self.narrowed_by, ((1, 2), (2, 3, 4, 6), (1, 2, 3)), strict=True)
        choices = {name: self.choices(name, *own, getattr(self.given, name)) for name, own in usual}
        octaves, spacings, read = choices.values()
        # Every combination is valid if these two are, and otherwise they name the cause.
        for end in (0, -1):
            PooledColumns(
                octaves=octaves[end], columns_per_octave=spacings[end], read_columns=read[-1]
            )
        return [Dimension(name, own, name != "read_columns") for name, own in choices.items()]

    def network_values(self, network: PooledColumns) -> Values:
        return {name: getattr(network, name) for name in self.narrowed_by}

    def network_for(self, values: Values) -> PooledColumns:
        return replace(self.given, **{name: values[name] for name in self.narrowed_by})


class Scouts(Space):
    """The scout's width and the columns' zooms. More columns would always win, and cost more."""

    narrowed_by = ("scout_filters", "zoom_spread")

    def network_dimensions(self) -> list[Dimension]:
        asked, own, steps = (
            self.narrowing,
            self.given.scout_widths,
            len(self.given.column_zooms) - 1,
        )
        if asked.try_zoom_spread and not steps:
            raise UserError("One column has no spread. Drop --try-zoom-spread.")
        # A scout that reads features has weights only if the data has boxes.
        usual = (8, 16, 32) if self.given.scout == "thumbnail" else ()
        firsts = self.choices("scout_filters", *usual, own[0])
        widths = [tuple(max(round(each * first / own[0]), 1) for each in own) for first in firsts]
        zooms = set() if asked.try_zoom_spread else {tuple(map(float, self.given.column_zooms))}
        for spread in self.choices("zoom_spread", 0.05, 0.1, 0.2, 0.3) if steps else ():
            zooms.add(tuple(round(1 + spread * (2 * at / steps - 1), 4) for at in range(steps + 1)))
        return [
            Dimension("scout_widths", tuple(map(spaced, widths)), adds_weights=True),
            Dimension("column_zooms", tuple(sorted(map(spaced, zooms)))),
        ]

    def network_values(self, network: Robust) -> Values:
        zooms = tuple(map(float, network.column_zooms))
        return {"scout_widths": spaced(network.scout_widths), "column_zooms": spaced(zooms)}

    def network_for(self, values: Values) -> Robust:
        zooms = tuple(map(float, values["column_zooms"].split()))
        return replace(
            self.given, scout_widths=_numbers(values["scout_widths"]), column_zooms=zooms
        )


SPACES: dict[type, type[Space]] = {
    Sfcnn: Pyramids,
    Sicnn: Columns,
    PooledColumns: Ladders,
    Robust: Scouts,
}


def _numbers(spelled: str) -> tuple[int, ...]:
    return tuple(map(int, spelled.split()))


def space_for(recipe: Recipe, shape: Shape, narrowing: Narrowing) -> Space:
    return SPACES.get(type(recipe.network), Space)(recipe, shape, narrowing)
