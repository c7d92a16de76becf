"""The share of objects that a model finds in whole photos, against their size or any column."""

import numpy as np
import pandas as pd

from app.evaluation.metrics.breakdown import Breakdown
from app.evaluation.metrics.intervals import accuracy_row
from app.evaluation.scoring.columns import OBJECT_PIXELS

_OUTCOMES = pd.CategoricalDtype(["wrong", "right"])


def as_answers(is_right: np.ndarray, sources: pd.Series, families: np.ndarray) -> pd.DataFrame:
    """Outcomes as a predictions table, so that they get the intervals and tests of accuracy."""
    columns = {
        "source": sources.to_numpy(),
        "true_class": pd.Categorical.from_codes(np.ones(len(is_right), int), dtype=_OUTCOMES),
        "predicted_class": pd.Categorical.from_codes(is_right.astype(int), dtype=_OUTCOMES),
    }
    are_related = len(np.unique(families)) < len(families)
    return pd.DataFrame(columns | ({"group": families} if are_related else {}))


def whole_percent(share: float) -> str:
    """Rounded, but never up to 100%."""
    return f"{min(share, 0.999):.1%}" if 0.995 <= share < 1 else f"{share:.0%}"


class Recall(Breakdown):
    """Its rows are objects, which count as right if they were found."""

    measure = "recall"

    def sizes_found(self) -> str:
        """As in "95% of objects from 20 pixels up (91% to 98%), but 60% below 20 pixels (...)."

        The first range is what remains when the ends that are clearly weaker are peeled off.
        """
        codes, strong = self.table.index.tolist(), self._strong()
        held = [code for code in codes if strong[0] <= code <= strong[-1]]
        smallest, largest = self.rows[OBJECT_PIXELS].agg(["min", "max"])
        if smallest == largest:
            return f"{self._found(codes, 'of objects')}. They all measure {smallest} pixels."
        where = f"from {smallest} pixels up" if held == codes else self._where(held)
        said = self._found(held, f"of objects {where}")
        ends = [code for code in codes if code < held[0]], [c for c in codes if c > held[-1]]
        if weak := [*filter(None, ends), *([code] for code in held if code not in strong)]:
            said += ", but " + " and ".join(self._found(part, self._where(part)) for part in weak)
        elif self.table["accuracy"].nunique() > 1:
            # A small test set can hide a fall, so give the range that is most likely to have one.
            lowest = [self.table["accuracy"].idxmin()]
            said += ", with no clear fall at any size: the lowest is "
            said += self._found(lowest, self._where(lowest))
        return f"{said}. The objects measure {smallest} to {largest} pixels."

    def _found(self, codes: list[int], which: str) -> str:
        _, share, low, high = accuracy_row(self._rows_in(codes)).values()
        return f"{whole_percent(share)} {which} ({whole_percent(low)} to {high:.0%})"
