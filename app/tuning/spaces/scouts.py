"""The scout and the zoom columns of `robust`."""

from dataclasses import replace
from functools import cached_property

from app.recipes.networks import Robust
from app.tuning.settings import spaced
from app.tuning.spaces.base import Dimension, Space, choices, numbers
from app.tuning.trials import Values
from pipelines.errors import UserError

_SCOUT_FILTERS = (8, 16, 32)
_ZOOM_SPREADS = (0.05, 0.1, 0.2, 0.3)


class Scouts(Space):
    """How wide the scout is, and how far apart the columns zoom.

    The number of columns stays as given, since more would always win, and cost more to serve.
    """

    narrowed_by = ("try_scout_filters", "try_zoom_spread")
    rate_multiples = (0.25, 0.5, 1, 2, 4)

    def network_dimensions(self) -> list[Dimension]:
        asked, given, own = self.narrowing, self._given, self.network_values()
        if len(given.column_zooms) == 1 and asked.try_zoom_spread:
            raise UserError("One column has no spread. Drop --try-zoom-spread.")
        widths = choices(
            map(self._widths, asked.try_scout_filters),
            (own["scout_widths"], *map(self._widths, _SCOUT_FILTERS)),
        )
        zooms = choices(
            map(self._zooms, asked.try_zoom_spread),
            (own["column_zooms"], *map(self._zooms, _ZOOM_SPREADS)),
        )
        return [
            Dimension("scout_widths", tuple(sorted(widths, key=numbers)), adds_weights=True),
            Dimension("column_zooms", zooms),
        ]

    def network_values(self) -> Values:
        given = self._given
        return {
            "scout_widths": spaced(given.scout_widths),
            "column_zooms": spaced(tuple(map(float, given.column_zooms))),
        }

    def network_for(self, values: Values) -> Robust:
        return replace(
            self._given,
            scout_widths=numbers(values["scout_widths"]),
            column_zooms=tuple(map(float, str(values["column_zooms"]).split())),
        )

    def stand_in(self, values: Values) -> tuple[Robust, int]:
        return replace(self.network_for(values), column_zooms=(1.0,)), 0

    @cached_property
    def _given(self) -> Robust:
        assert isinstance(self.recipe.network, Robust)
        return self.recipe.network

    def _widths(self, first: int) -> str:
        widths = self._given.scout_widths
        return spaced([max(round(width * first / widths[0]), 1) for width in widths])

    def _zooms(self, spread: float) -> str:
        """Evenly from 1 - spread to 1 + spread."""
        steps = len(self._given.column_zooms) - 1
        if not steps:
            return str(self.network_values()["column_zooms"])
        return spaced([round(1 + spread * (2 * at / steps - 1), 4) for at in range(steps + 1)])
