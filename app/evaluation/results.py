"""A predictions table, and the tables that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from app.evaluation import comparison, metrics
from app.evaluation.predictions import by_model
from app.reporting.tables import write_csv


@dataclass(frozen=True)
class Results:
    """Each table starts with `model` and `protocol`. The first model is the baseline."""

    predictions: pd.DataFrame
    costs: pd.DataFrame | None = None
    """By model and protocol, for `comparison.summary_table`."""

    @property
    def models(self) -> list[str]:
        return self.predictions["model"].unique().tolist()

    @cached_property
    def scales(self) -> pd.DataFrame:
        return metrics.scale_table(self.predictions)

    @cached_property
    def classes(self) -> pd.DataFrame:
        return metrics.class_table(self.predictions)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return _by_protocol(comparison.summary_table, self.predictions, self.costs)

    @cached_property
    def differences(self) -> pd.DataFrame:
        return _by_protocol(comparison.difference_table, self.predictions)

    @cached_property
    def hit_rates(self) -> pd.DataFrame:
        return _by_protocol(comparison.hit_rate_table, self.scales, self.classes)

    @cached_property
    def guesswork(self) -> dict[str, str]:
        """What to say first of each model that is no better than guessing."""
        first = self.predictions[
            self.predictions["protocol"] == self.predictions["protocol"].iloc[0]
        ]
        said = {keys["model"]: metrics.guesswork(rows) for keys, rows in by_model(first)}
        return {model: sentence for model, sentence in said.items() if sentence}

    @property
    def headlines(self) -> list[str]:
        """The sentences with which the terminal and the report open."""
        return list(self.guesswork.values())

    def write(self, folder: Path, *, named: bool = True) -> list[str]:
        """Write the CSV files, with the `model` column if `named`, and return their names."""
        names = ["predictions", "scales", "classes"]
        names += ["summary", "differences", "hit_rates"] if len(self.models) > 1 else []
        for name in names:
            table = getattr(self, name)
            write_csv(table if named else table.drop(columns="model"), folder / f"{name}.csv")
        return names


def _by_protocol(compute: Callable[..., pd.DataFrame], *tables: pd.DataFrame) -> pd.DataFrame:
    parts = (
        compute(*(table[table["protocol"] == protocol] for table in tables))
        for protocol in tables[0]["protocol"].unique()
    )
    return pd.concat(parts, ignore_index=True)
