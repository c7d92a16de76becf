"""`report.html`, and its plots as PNG files beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from app.evaluation import metrics
from app.evaluation.breakdown import shown_values, title_of
from app.evaluation.confusion import MOST_NAMED, plot_confusion
from app.evaluation.display import main_protocols
from app.evaluation.predictions import by_model, least_scaled
from app.evaluation.results import Results
from app.evaluation.scoring import Candidate
from app.evaluation.selection import Images
from app.evaluation.strips import cut_strips, first_of_each_class, picture_families, plot_strips
from app.reporting.page import write_page
from app.reporting.plots import plot_by_scale, plot_by_value, plot_training
from app.reporting.style import series
from app.reporting.tables import ALL
from pipelines.protocols import CONTROL, PROTOCOLS

REPORT = "report.html"
_SAMPLES = 4
_FLIPS = 5
_MOST_CLASS_ROWS = 40


def write_report(
    folder: Path,
    candidates: Sequence[Candidate],
    images: Images,
    results: Results,
    notes: Sequence[str] = (),
) -> None:
    """Write the report of one model, or the comparison of several."""
    histories = {candidate.model.name: candidate.history for candidate in candidates}
    trained = any(not history.empty for history in histories.values())
    write_page(
        folder / REPORT,
        "report.html",
        "app.evaluation",
        candidates=[candidate.model for candidate in candidates],
        data=candidates[0].data,
        images=len(images.examples),
        uneven=metrics.is_uneven(images.examples["label"].to_numpy()),
        many_classes=len(candidates[0].data.class_names) > MOST_NAMED,
        notes=notes,
        headlines=results.headlines,
        near_duplicates=candidates[0].data.near_duplicates,
        pictured=picture_families(candidates[0].data),
        sections=[
            _section(folder, candidates, images, results, name)
            for name in main_protocols(results.predictions["protocol"])
        ],
        breakdowns=[
            _breakdown(results, column, _numbered(folder, "by", number))
            for number, column in enumerate(results.breakdowns)
        ],
        training_plot=plot_training(histories, folder / "training.png") if trained else None,
    )


def _numbered(folder: Path, name: str, number: int) -> Path:
    return folder / f"{name}{f'-{number + 1}' if number else ''}.png"


def _breakdown(results: Results, column: str, path: Path) -> dict[str, Any]:
    """All that the page shows of accuracy against one column."""
    table = results.by[results.by["column"] == column]
    values, bins = shown_values(table), results.breakdowns[column][results.models[0]].bins
    return {
        "column": column,
        "title": title_of(column),
        "count": table["value"].nunique(),
        "has_ranges": bool(bins.edges),
        "rows": [table[table["value"] == value].to_dict("records") for value in values],
        "plot": plot_by_value(table, values, bins.ordered, path),
    }


def _section(
    folder: Path, candidates: Sequence[Candidate], images: Images, results: Results, protocol: str
) -> dict[str, Any]:
    """All that the page shows of one protocol."""

    def png(name: str, number: int = 0) -> Path:
        return _numbered(folder, f"{protocol}-{name}", number)

    def here(table: pd.DataFrame, name: str = protocol) -> pd.DataFrame:
        return table[table["protocol"] == name]

    def rows(table: pd.DataFrame, model: str, key: str, name: str = protocol) -> dict[Any, Any]:
        own = here(table[table["model"] == model], name)
        return {row[key]: row for row in own.to_dict("records")}

    is_scenes = protocol == "scenes"
    answers = {keys["model"]: own for keys, own in by_model(here(results.predictions))}
    models: list[dict[str, Any]] = []
    for number, (name, own) in enumerate(answers.items()):
        # The vote has no records of its own, so it borrows the baseline's.
        data = candidates[number % len(candidates)].data
        flips = cut_strips(own, data, images, metrics.soonest_flips(own, _FLIPS))
        if flips:
            plot_strips(flips, png("flips", number))
        models.append(
            {
                "name": name,
                "colour": series(number)["color"],
                "steady": None if name in results.guesswork else metrics.steady_range(own),
                "scales": rows(results.scales, name, "scale"),
                "control": is_scenes and rows(results.scales, name, "scale", CONTROL),
                "close_ups": is_scenes and rows(results.scales, name, "scale", "unscaled"),
                "classes": list(rows(results.classes, name, "class").values()),
                "differences": rows(results.differences, name, "scale"),
                "hit_rates": rows(results.hit_rates, name, "metric"),
                "summary": rows(results.summary, name, "model")[name],
                "confusion_plot": plot_confusion(own, png("confusion", number)),
                "flips": flips,
            }
        )
    baseline, data, compared = answers[results.models[0]], candidates[0].data, len(models) > 1
    shown = images.examples[images.examples["source"].isin(baseline["source"])]
    samples = cut_strips(baseline, data, images, first_of_each_class(shown, _SAMPLES))
    plot_strips(samples, png("samples"))
    steady = None if compared else models[0]["steady"]
    scales, tested = here(results.scales), sorted(baseline["scale"].unique().tolist())
    sensitivity = here(results.classes)["sensitivity"].head(len(data.class_names))
    return {
        "protocol": PROTOCOLS[protocol],
        "scales": [*tested, ALL],
        "unscaled": least_scaled(baseline)["scale"].iloc[0],
        "is_scaled": len(tested) > 1,
        "models": models,
        "samples": samples,
        "class_numbers": _listed_classes(sensitivity),
        "accuracy_plot": plot_by_scale(
            scales,
            png("accuracy"),
            steady=steady and (steady.low, steady.high),
            control=here(results.scales, CONTROL) if models[0]["control"] else None,
        ),
        "images": len(least_scaled(baseline)),
        "commonest": baseline["true_class"].value_counts(normalize=True).max(),
        "precision_plot": compared and plot_by_scale(scales, png("precision"), "precision"),
    }


def _listed_classes(sensitivity: pd.Series) -> list[int]:
    """Every class in order or, if they are too many to read, the baseline's weakest."""
    if len(sensitivity) <= _MOST_CLASS_ROWS:
        return list(range(len(sensitivity)))
    return np.argsort(sensitivity.to_numpy(), kind="stable")[:MOST_NAMED].tolist()
