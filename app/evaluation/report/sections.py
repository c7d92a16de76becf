"""All that the report shows of one protocol."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from app.evaluation.metrics import accuracy, confidence, confusion
from app.evaluation.predictions import least_scaled
from app.evaluation.report.strips import cut_strips, first_of_each_class, plot_strips
from app.evaluation.results import Results
from app.evaluation.scoring.runner import Candidate
from app.evaluation.scoring.selection import Images
from app.reporting.plots import plot_by_scale, plot_reliability
from app.reporting.style import series
from app.reporting.tables import ALL
from pipelines.views.protocols import CONTROL, PROTOCOLS, scale_noun
from scaleproof.images.resizing import MOST_SCANNED_PIXELS

_SAMPLES = 4
_FLIPS = 5
_PAIRS = 3
_MOST_CLASS_ROWS = 40


def numbered(folder: Path, name: str, number: int) -> Path:
    return folder / f"{name}{f'-{number + 1}' if number else ''}.png"


@dataclass(frozen=True)
class Section:
    """The section of `scenes` also holds its control, and every object's close-up."""

    folder: Path
    candidates: dict[str, Candidate]
    """By model."""
    images: Images
    results: Results
    protocol: str

    def drawn(self) -> dict[str, Any]:
        """Write the plots, and return what the template needs."""
        models = [self._model(number, name) for number, name in enumerate(self._answers)]
        first, compared = models[0], len(models) > 1
        baseline, examples = self._answers[first["name"]], self.images.examples
        shown = first_of_each_class(examples[examples["source"].isin(baseline["source"])], _SAMPLES)
        samples = cut_strips(baseline, self.candidates[first["name"]], self.images, shown)
        plot_strips(samples, self._png("samples"))
        steady = None if compared else first["steady"]
        scales, tested = (
            self._here(self.results.scales),
            sorted(baseline["scale"].unique().tolist()),
        )
        painted = self.results.answers(CONTROL).get(first["name"], baseline)
        pixels = examples["height"] * examples["width"]
        bins = {
            title: {name: confidence.reliability(rows) for name, rows in answers.items()}
            for title, answers in self._views.items()
        }
        return {
            "protocol": PROTOCOLS[self.protocol],
            "noun": self._noun,
            "too_large": (pixels * (tested[-1] / 100) ** 2 > MOST_SCANNED_PIXELS).sum(),
            "scales": [*tested, ALL],
            "unscaled": least_scaled(baseline)["scale"].iloc[0],
            "is_scaled": len(tested) > 1,
            "views": list(self._views),
            "commonest": painted["true_class"].value_counts(normalize=True).max(),
            "models": models,
            "samples": samples,
            "class_images": self._once[first["name"]]["true_class"]
            .value_counts(sort=False)
            .tolist(),
            "class_numbers": _listed_classes([row["sensitivity"] for row in first["classes"]]),
            "accuracy_plot": plot_by_scale(
                scales,
                self._png("accuracy"),
                steady=steady and (steady.low, steady.high),
                control=self._here(self.results.scales, CONTROL) if first["control"] else None,
            ),
            "precision_plot": compared
            and plot_by_scale(scales, self._png("precision"), "precision"),
            "reliability_plot": plot_reliability(bins, self._png("reliability")),
        }

    def _model(self, number: int, name: str) -> dict[str, Any]:
        def rows(table: pd.DataFrame, key: str, protocol: str = self.protocol) -> dict[Any, Any]:
            own = self._here(table[table["model"] == name], protocol)
            return {row[key]: row for row in own.to_dict("records")}

        results, own, once = self.results, self._answers[name], self._once[name]
        views, is_scenes = [each[name] for each in self._views.values()], self.protocol == "scenes"
        flips = cut_strips(
            own, self.candidates[name], self.images, accuracy.soonest_flips(own, _FLIPS)
        )
        if flips:
            plot_strips(flips, self._png("flips", number))
        named, of_classes = confusion.named_classes(own), once["protocol"].iloc[0]
        return {
            "name": name,
            "colour": series(number)["color"],
            "steady": None if name in results.guesswork else accuracy.steady_range(own, self._noun),
            "scales": rows(results.scales, "scale"),
            "control": is_scenes and rows(results.scales, "scale", CONTROL),
            "close_ups": is_scenes and rows(results.scales, "scale", "unscaled"),
            "differences": rows(results.differences, "scale"),
            "hit_rates": rows(results.hit_rates, "metric"),
            "summary": rows(results.summary, "model")[name],
            "classes": list(rows(results.classes, "class", of_classes).values()),
            "class_hit_rates": rows(results.hit_rates, "metric", of_classes),
            "pairs": confusion.commonest_pairs(once, _PAIRS),
            "named": named,
            "matrices": [confusion.named_shares(each, named) for each in views],
            "confusion_plot": confusion.plot_confusion(own, self._png("confusion", number)),
            "calibration_errors": [confidence.calibration_error(each) for each in views],
            "error_by_luck": confidence.error_by_luck(once),
            "thresholds": [confidence.thresholds(each) for each in views],
            "flips": flips,
        }

    @property
    def _noun(self) -> str:
        return scale_noun(self.protocol)

    @cached_property
    def _answers(self) -> dict[str, pd.DataFrame]:
        return self.results.answers(self.protocol)

    @cached_property
    def _once(self) -> dict[str, pd.DataFrame]:
        """Each model's answers with one for each example."""
        close_ups = self.results.answers("unscaled") if self.protocol == "scenes" else {}
        return close_ups or {name: least_scaled(rows) for name, rows in self._answers.items()}

    @cached_property
    def _views(self) -> dict[str, dict[str, pd.DataFrame]]:
        if self.protocol == "scenes":
            return {"Every object close up": self._once, "In scenes, all scales": self._answers}
        is_scaled = len(PROTOCOLS[self.protocol].views) > 1
        return {"Unscaled": self._once} | (
            {f"All {self._noun}s": self._answers} if is_scaled else {}
        )

    def _png(self, name: str, number: int = 0) -> Path:
        return numbered(self.folder, f"{self.protocol}-{name}", number)

    def _here(self, table: pd.DataFrame, protocol: str = "") -> pd.DataFrame:
        return table[table["protocol"] == (protocol or self.protocol)]


def _listed_classes(sensitivity: list[float]) -> list[int]:
    """Every class in order or, if they are too many to read, the baseline's weakest."""
    if len(sensitivity) <= _MOST_CLASS_ROWS:
        return list(range(len(sensitivity)))
    return np.argsort(sensitivity, kind="stable")[: confusion.MOST_NAMED].tolist()
