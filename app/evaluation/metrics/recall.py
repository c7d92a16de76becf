"""The share of objects that a model finds in whole photos, against their size or any column."""

import numpy as np
import pandas as pd

from app.evaluation.metrics.breakdown import Breakdown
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


class Recall(Breakdown):
    """Its rows are objects, which count as right if they were found."""

    measure = "recall"

    def sizes_found(self) -> str:
        """As in "95% (91% to 98%) of objects from 20 pixels up, and 60% (...) below 20 pixels."

        The first range is what remains when the ends that are clearly weaker are peeled off.
        """
        codes, strong = self.table.index.tolist(), self._strong()
        held = [code for code in codes if strong[0] <= code <= strong[-1]]
        smallest, largest = self.rows[OBJECT_PIXELS].agg(["min", "max"])
        if smallest == largest:
            return f"{self._score(codes)} of objects, which all measure {smallest} pixels."
        tested = f"The objects measure {smallest} to {largest} pixels."
        ends = [code for code in codes if code < held[0]], [c for c in codes if c > held[-1]]
        weak = [*filter(None, ends), *([code] for code in held if code not in strong)]
        others = " and ".join(f"{self._score(part)} {self._where(part)}" for part in weak)
        where = f"from {smallest} pixels up" if held == codes else self._where(held)
        said = f"{self._score(held)} of objects {where}"
        if others:
            return f"{said}, but {others}. {tested}"
        if len(codes) == 1:
            return f"{said}. {tested}"
        # No clear fall is not the same as none, so give the figure that could hide one.
        lowest = [self.table["accuracy"].idxmin()]
        least = f"{self._score(lowest)} {self._where(lowest)}"
        return f"{said}, with no clear fall at any size: the lowest is {least}. {tested}"
