"""Everything measured under one protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from app.evaluation import comparison, metrics, tables
from app.evaluation.answers import Answers


@dataclass(frozen=True)
class Results:
    """Each table has a leading `model` column. The first model is the baseline."""

    protocol: str
    answers: Sequence[Answers]
    scales: pd.DataFrame
    classes: pd.DataFrame
    summary: pd.DataFrame
    differences: pd.DataFrame
    hit_rates: pd.DataFrame

    @classmethod
    def of(
        cls,
        answers: Sequence[Answers],
        class_names: Sequence[str],
        efforts: Mapping[str, comparison.Effort],
    ) -> Self:
        scales = pd.concat(map(metrics.scale_table, answers), ignore_index=True)
        classes = pd.concat(
            (metrics.class_table(own, class_names) for own in answers), ignore_index=True
        )
        return cls(
            protocol=answers[0].protocol,
            answers=answers,
            scales=scales,
            classes=classes,
            summary=comparison.summary_table(answers, efforts),
            differences=comparison.difference_table(answers),
            hit_rates=comparison.hit_rate_table(scales, classes),
        )


def joined(results: Sequence[Results], table: str) -> pd.DataFrame:
    """One of the tables, over all the protocols."""
    return pd.concat((getattr(result, table) for result in results), ignore_index=True)


def for_display(results: Sequence[Results]) -> dict[str, pd.DataFrame]:
    """The tables that `evaluate` prints, by title."""
    shown = {"Accuracy by scale": tables.scales_for_display(joined(results, "scales"))}
    if len(results[0].answers) > 1:
        baseline = results[0].answers[0].model
        shown |= {
            f"Accuracy against {baseline}": tables.differences_for_display(
                joined(results, "differences")
            ),
            f"Hit rates against {baseline}": tables.hit_rates_for_display(
                joined(results, "hit_rates")
            ),
            "Error and cost": tables.summary_for_display(joined(results, "summary")),
        }
    return shown
