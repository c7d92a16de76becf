"""SiCNN's columns."""

from dataclasses import replace
from functools import cached_property

from app.recipes.networks import Sicnn
from app.tuning.settings import spaced
from app.tuning.spaces.base import Dimension, Space, choices, numbers, subsets
from app.tuning.trials import Values
from pipelines.errors import UserError

_COLUMNS = (1, 2, 3, 4)
_CANONICAL_SIZES = (3, 5, 7)
_COLUMN_SIZES = (3, 5, 7, 9)


class Columns(Space):
    """The canonical filters' size, a set of column sizes, and whether columns have twins."""

    narrowed_by = ("try_kernel_sizes", "try_columns", "try_column_sizes", "try_flip")
    rate_multiples = (0.25, 0.5, 1, 2, 4)

    def network_dimensions(self) -> list[Dimension]:
        asked, given = self.narrowing, self._given
        canonical = self._fitting(asked.try_kernel_sizes, (*_CANONICAL_SIZES, given.kernel_size))
        if not given.tied:
            if asked.try_kernel_sizes:
                raise UserError("Untied columns have no canonical size. Drop --try-kernel-sizes.")
            canonical = (given.kernel_size,)
        sizes = self._fitting(asked.try_column_sizes, (*_COLUMN_SIZES, *given.column_sizes))
        counts = choices(asked.try_columns, (*_COLUMNS, len(given.column_sizes)))
        if not (columns := subsets(sizes, counts)):
            raise UserError(
                f"--try-columns {spaced(counts)} needs more sizes than {spaced(sizes)}, since each "
                "column has its own. Add to --try-column-sizes."
            )
        return [
            Dimension("kernel_size", canonical, adds_weights=True),
            Dimension("column_sizes", columns, adds_weights=True),
            Dimension("flip", choices(asked.try_flip, ("yes", "no")), adds_weights=True),
        ]

    def network_values(self) -> Values:
        return _spelled(self._given)

    def network_for(self, values: Values) -> Sicnn:
        return replace(
            self._given,
            kernel_size=int(values["kernel_size"]),
            column_sizes=numbers(values["column_sizes"]),
            flip=values["flip"] == "yes",
        )

    def stand_in(self, values: Values) -> tuple[Sicnn, int]:
        """Tied columns share their weights, so only their number counts, in the last layer."""
        network = self.network_for(values)
        if not network.tied:
            return network, 0
        alike = (network.kernel_size,) * len(network.column_sizes)
        return replace(network, column_sizes=alike), 0

    def baseline_title(self) -> str:
        is_published = self.network_values() == _spelled(Sicnn())
        return "the paper's columns" if is_published else super().baseline_title()

    @cached_property
    def _given(self) -> Sicnn:
        assert isinstance(self.recipe.network, Sicnn)
        return self.recipe.network

    def _fitting(self, asked: tuple[int, ...], default: tuple[int, ...]) -> tuple[int, ...]:
        side = min(self.shape[:2])
        if max(asked, default=0) > side:
            raise UserError(f"A filter of {max(asked)} is larger than the input's {side} pixels.")
        return choices(asked, (size for size in default if size <= side))


def _spelled(network: Sicnn) -> Values:
    return {
        "kernel_size": network.kernel_size,
        "column_sizes": spaced(sorted(network.column_sizes)),
        "flip": "yes" if network.flip else "no",
    }
