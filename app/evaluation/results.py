"""A predictions table, and the tables that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from app.evaluation.metrics import accuracy, comparison, confidence, unknown
from app.evaluation.metrics.baselines import unbeaten
from app.evaluation.metrics.breakdown import BY_COLUMNS, Breakdown, sentences
from app.evaluation.metrics.verdict import verdicts
from app.evaluation.photo_results import PhotoResults
from app.evaluation.predictions import (
    OWN_COLUMNS,
    SCOUT_COLUMNS,
    by_model,
    is_correct,
    least_scaled,
)
from app.evaluation.scoring.columns import WINDOW_PIXELS, default_size_column, stored_name
from app.reporting.tables import write_csv
from pipelines.views.protocols import CONTROL


@dataclass(frozen=True)
class Results:
    """Each table starts with `model`. The first model is the baseline."""

    predictions: pd.DataFrame
    """Empty if only whole photos or other classes are scored."""
    costs: pd.DataFrame | None = None
    """By model and protocol, for `comparison.summary_table`."""
    by_columns: tuple[str, ...] = ()
    """What `--by` named."""
    border_findings: tuple[str, ...] = ()
    """Those of the scored runs, which come before any score."""
    scan_findings: tuple[str, ...] = ()
    reseeded: tuple[tuple[str, str], ...] = ()
    """Pairs of models, in both orders, that differ only in their training seed."""
    photos: PhotoResults | None = None
    """Those of the protocol `photos`."""
    cautions: tuple[str, ...] = ()
    """For models that are scored on boxes but do not find objects. They come first of all."""
    other_classes: pd.DataFrame | None = None
    """The `unknown.rejection_table`, if the data has classes that a model lacks."""
    baselines: pd.DataFrame | None = None
    """The first model beside its simple baselines, if it is a run on photos."""
    small_data: tuple[str, ...] = ()
    """How wide the interval of a run on small data is."""

    @property
    def models(self) -> list[str]:
        if self.photos:
            scored = [model.name for model in self.photos.models]
            return list(dict.fromkeys([*scored, *self.predictions["model"].unique()]))
        return self.predictions["model"].unique().tolist()

    def answers(self, protocol: str) -> dict[str, pd.DataFrame]:
        """Each model's rows under one protocol."""
        rows = self.predictions[self.predictions["protocol"] == protocol]
        return {keys["model"]: own for keys, own in by_model(rows)}

    @cached_property
    def scales(self) -> pd.DataFrame:
        return accuracy.scale_table(self.predictions)

    @cached_property
    def classes(self) -> pd.DataFrame:
        return accuracy.class_table(self.predictions)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        return confidence.calibration_table(self.predictions)

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        return confidence.threshold_table(self.predictions)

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
    def unscaled(self) -> dict[str, pd.DataFrame]:
        """Each model's answers for every example as it is, also those that `scenes` leaves out."""
        if self.predictions.empty:
            return {}
        answers = self.answers("unscaled") or self.answers(self.predictions["protocol"].iloc[0])
        return {model: least_scaled(rows) for model, rows in answers.items()}

    @cached_property
    def breakdowns(self) -> dict[str, dict[str, Breakdown]]:
        """By column and model: the columns of `--by`, and then the size if it varies."""
        if self.predictions.empty:
            return {}
        names = [
            *self.by_columns,
            *default_size_column(self.unscaled[self.models[0]]),
            WINDOW_PIXELS,
        ]
        return {
            name: {model: Breakdown(rows, name) for model, rows in self.unscaled.items()}
            for name in dict.fromkeys(names)
            if stored_name(name) in self.predictions
        }

    @cached_property
    def by(self) -> pd.DataFrame:
        tables = [each.table for own in self.breakdowns.values() for each in own.values()]
        return pd.concat(tables or [pd.DataFrame(columns=BY_COLUMNS)], ignore_index=True)

    @cached_property
    def guesswork(self) -> dict[str, str]:
        """What to say first of each model that is no better than guessing."""
        said = {model: accuracy.guesswork(rows) for model, rows in self.unscaled.items()}
        return {model: sentence for model, sentence in said.items() if sentence}

    @cached_property
    def headlines(self) -> list[str]:
        """The sentences with which the terminal and the report open."""
        if self.other_classes is None or self.other_classes.empty:
            return self._on_own_classes
        named = max(len(self.models), self.other_classes["model"].nunique()) > 1
        return [*self._on_own_classes, *unknown.rejection_sentences(self.other_classes, named)]

    @property
    def _on_own_classes(self) -> list[str]:
        if not self.photos:
            return [] if self.predictions.empty else [*self.cautions, *self._on_images]
        said = [*self.cautions, *self.photos.headlines]
        if self.predictions.empty:
            return [*said, *self.scan_findings]
        named = len(self.unscaled) > 1
        given = " and ".join(
            f"{is_correct(rows).mean():.1%}" + f" for {model}" * named
            for model, rows in self.unscaled.items()
        )
        return [
            *said,
            f"On close-ups of the labelled boxes, accuracy is {given}.",
            *self._on_images,
        ]

    @property
    def _on_images(self) -> list[str]:
        findings = []
        # A window's size follows from the answer, so it cannot say where accuracy holds.
        for own in (own for name, own in self.breakdowns.items() if name != WINDOW_PIXELS):
            learned = {model: each for model, each in own.items() if model not in self.guesswork}
            findings += sentences(learned, named=len(own) > 1)
        names = [name for name in self.predictions["protocol"].unique() if name != CONTROL]
        protocols = {name: self.answers(name) for name in names or [CONTROL]}
        compared = verdicts(protocols, self.unscaled, self.reseeded)
        return [
            *self.border_findings,
            *self.guesswork.values(),
            *(unbeaten(self.baselines) if self.baselines is not None else ()),
            *self.small_data,
            *compared,
            *self.scan_findings,
            *findings,
            *unknown.cost_sentences(self.predictions, self.unscaled),
        ]

    def write(self, folder: Path, *, named: bool = True) -> list[str]:
        """Write the CSV files, with the `model` column if `named`, and return their names."""
        of_photos = self.photos.write(folder, named=named) if self.photos else []
        names = [] if self.other_classes is None else ["other_classes"]
        if not self.predictions.empty:
            names += ["predictions", "scales", "classes", "calibration", "thresholds"]
            names += ["by"] if self.breakdowns else []
            names += ["summary", "differences", "hit_rates"] if len(self.models) > 1 else []
        names += ["baselines"] if self.baselines is not None else []
        signed = {"value", *self.predictions.columns.difference(OWN_COLUMNS)}
        for name in names:
            table = getattr(self, name)
            table = table.assign(**table.filter(SCOUT_COLUMNS).astype(float).round(4))
            write_csv(
                table if named else table.drop(columns="model", errors="ignore"),
                folder / f"{name}.csv",
                signed,
            )
        return names + of_photos


def _by_protocol(compute: Callable[..., pd.DataFrame], *tables: pd.DataFrame) -> pd.DataFrame:
    parts = (
        compute(*(table[table["protocol"] == protocol] for table in tables))
        for protocol in tables[0]["protocol"].unique()
    )
    return pd.concat(parts, ignore_index=True)
