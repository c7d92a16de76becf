"""Accuracy against a column: the rows of `by.csv`, and the sentence that sums them up."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from app.evaluation.metrics.accuracy import STEADY_MARGIN
from app.evaluation.metrics.intervals import accuracy_row, tested_counts
from app.evaluation.metrics.ranges import Bins, bins_of
from app.evaluation.predictions import is_correct
from app.evaluation.scoring.columns import IMAGE_PIXELS, OBJECT_PIXELS, WINDOW_PIXELS, stored_name
from scaleproof.wording import counted, some

BY_COLUMNS = ["model", "column", "value", "images", "accuracy", "accuracy_low", "accuracy_high"]
MOST_SHOWN = 16
_SIGNIFICANCE = 0.05
_WIDEST_MARGIN = 0.1
"""Accuracy is said to hold everywhere only if no interval reaches further below it than this."""
_SIZES = {OBJECT_PIXELS: "object size", IMAGE_PIXELS: "image size", WINDOW_PIXELS: "window size"}


def title_of(column: str) -> str:
    return _SIZES.get(column, column)


def shown_values(table: pd.DataFrame) -> list[str]:
    """Of one column's rows in `by.csv`, every value or else those that are most surely weak."""
    highs = table.groupby("value", sort=False)["accuracy_high"].min()
    return (highs if len(highs) <= MOST_SHOWN else highs.nsmallest(MOST_SHOWN)).index.tolist()


@dataclass(frozen=True)
class Breakdown:
    """One model's answers, one for each example, against the column that the user calls so."""

    rows: pd.DataFrame
    column: str
    measure: ClassVar[str] = "accuracy"

    @cached_property
    def bins(self) -> Bins:
        return bins_of(self.rows[stored_name(self.column)], self.column in _SIZES)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Indexed by the bins' codes."""
        keys = self.rows["model"].iloc[0], self.column
        scores = {
            code: (*keys, self.bins.labels[code], *accuracy_row(rows).values())
            for code, rows in self.rows.groupby(self.bins.codes)
        }
        return pd.DataFrame.from_dict(scores, "index", columns=BY_COLUMNS)

    @cached_property
    def finding(self) -> str:
        """Where accuracy holds and falls, or "" if the test set cannot tell."""
        title, table = title_of(self.column), self.table
        if len(strong := self._strong()) < len(table):
            return f"By {title}, {self.measure} {self._holds_and_falls(strong)}."
        accuracy = is_correct(self.rows).mean()
        judged = self._judged()
        is_sure = accuracy - judged["accuracy_low"] <= _WIDEST_MARGIN
        if is_sure.sum() > 1 and judged["images"][is_sure].sum() >= 0.9 * judged["images"].sum():
            floor = np.floor(100 * judged["accuracy_low"][is_sure].min())
            rare = some(judged["value"][~is_sure], 3)
            return (
                f"By {title}, {self.measure} holds at {accuracy:.0%} with no clear fall: no "
                f"interval reaches below {floor:.0f}%"
                f"{rare and f', but for {rare}, with too few images'}."
            )
        return ""

    def doubt(self, *, with_figures: bool) -> str:
        """Why there is no finding."""
        title = title_of(self.column)
        if len(self.table) == 1:
            return f"Every test image has the same {title}, so its effect cannot be measured."
        size = counted(len(self.rows), "object" if OBJECT_PIXELS in self.rows else "image")
        said = f"The test set of {size} is too small to tell whether {self.measure} depends on "
        said += title
        if not with_figures:
            return f"{said}."
        weakest = [self._judged().sort_values(["accuracy_high", "accuracy_low"]).index[0]]
        overall = f"{is_correct(self.rows).mean():.0%} overall"
        return f"{said}: it is {self._score(weakest)} {self._where(weakest)}, and {overall}."

    def _judged(self) -> pd.DataFrame:
        """A cell that was left empty says nothing about the column's numbers."""
        return self.table.loc[: self.bins.ordered - 1] if self.bins.ordered > 1 else self.table

    def _strong(self) -> list[int]:
        """The bins that remain when those that are clearly weaker than the rest are peeled off.

        Each round tries single bins and, for numbers, each tail. Bonferroni's correction keeps
        the chance that any of them stands out by luck at 5%.
        """
        kept = self.table.index.tolist()
        for _ in range(MOST_SHOWN):
            if len(kept) == 1:
                break
            numeric = [code for code in kept if code < self.bins.ordered]
            cuts = range(2, len(numeric))
            tails = [numeric[:cut] for cut in cuts] + [numeric[-cut:] for cut in cuts]
            suspects = self.table["accuracy_high"][kept].nsmallest(MOST_SHOWN).index
            chance, weak = min(
                (self._log_p_value(part, [code for code in kept if code not in part]), part)
                for part in [[code] for code in suspects] + tails
            )
            if chance > np.log(_SIGNIFICANCE / (len(kept) + len(tails))):
                break
            kept = [code for code in kept if code not in weak]
        return kept

    def _log_p_value(self, weak: list[int], strong: list[int]) -> float:
        """Fisher's exact test for a fall in accuracy, at the effective sample sizes."""
        sides = self._rows_in(weak), self._rows_in(strong)
        if is_correct(sides[1]).mean() - is_correct(sides[0]).mean() <= STEADY_MARGIN:
            return 0.0
        (hits, size), (other_hits, other_size) = map(tested_counts, sides)
        return float(hypergeom.logcdf(hits, size + other_size, hits + other_hits, size))

    def _holds_and_falls(self, strong: list[int]) -> str:
        weak = [code for code in self.table.index if code not in strong]
        numeric = [code for code in strong if code < self.bins.ordered]
        parts = []
        if numeric:
            below = [code for code in weak if code < numeric[0]]
            above = [code for code in weak if numeric[-1] < code < self.bins.ordered]
            weak = [code for code in weak if code not in below + above]
            parts = [self._worst_end(tail) for tail in (below, above[::-1]) if tail]
        singles = self.table["accuracy"][weak].sort_values(kind="stable").index
        parts += [[code] for code in singles[:3]]
        falls = " and ".join(f"to {self._score(part)} {self._where(part)}" for part in parts)
        falls += f", among {len(singles)} weak values" if len(singles) > 3 else ""
        if len(strong) == 1 or (numeric and numeric[-1] - numeric[0] < len(numeric)):
            held = numeric or strong
            return f"holds at {self._score(held)} {self._where(held)}, and falls {falls}"
        return f"falls {falls}, and holds at {self._score(strong)} elsewhere"

    def _worst_end(self, tail: list[int]) -> list[int]:
        """The tail, given from its outer end, or as much of that end as is clearly worse still."""
        for cut in range(1, len(tail)):
            if self._log_p_value(tail[:cut], tail[cut:]) <= np.log(_SIGNIFICANCE / (len(tail) - 1)):
                return sorted(tail[:cut])
        return sorted(tail)

    def _where(self, codes: list[int]) -> str:
        """An unbroken run of bins, in words."""
        bins, first, last = self.bins, codes[0], codes[-1]
        unit = " pixels" if self.column in _SIZES else ""
        if first >= bins.ordered:
            return f"for {bins.labels[first]!r}"
        if not bins.edges:
            if first == last:
                return f"at {bins.labels[first]}{unit}"
            return f"from {bins.labels[first]} to {bins.labels[last]}{unit}"
        if last == bins.ordered - 1:
            return f"from {bins.edges[first - 1]}{unit} up" if first else "for every number"
        end = f"{bins.edges[last]}{unit}"
        return f"from {bins.edges[first - 1]} to {end}" if first else f"below {end}"

    def _score(self, codes: list[int]) -> str:
        row = accuracy_row(self._rows_in(codes))
        return "{accuracy:.0%} ({accuracy_low:.0%} to {accuracy_high:.0%})".format(**row)

    def _rows_in(self, codes: list[int]) -> pd.DataFrame:
        return self.rows[np.isin(self.bins.codes, codes)]


def sentences(models: Mapping[str, Breakdown], *, named: bool) -> list[str]:
    """What to say of one column: a sentence a model, or one for all if nothing can be told."""
    if not any(each.finding for each in models.values()):
        return [each.doubt(with_figures=not named) for each in models.values()][:1]
    return [
        f"{model}: " * named + (each.finding or each.doubt(with_figures=True))
        for model, each in models.items()
    ]
