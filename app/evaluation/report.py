"""`report.html`, and its plots as PNG files beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from app.evaluation import metrics
from app.evaluation.answers import ALL
from app.evaluation.confusion import MOST_NAMED, plot_confusion
from app.evaluation.page import write_page
from app.evaluation.plots import plot_by_scale, plot_training
from app.evaluation.predictions import Candidate
from app.evaluation.results import Results
from app.evaluation.selection import Images
from app.evaluation.strips import cut_strips, first_of_each_class, plot_strips
from app.evaluation.style import series
from pipelines.protocols import PROTOCOLS

REPORT = "report.html"
_SAMPLES = 4
_FLIPS = 5
_MOST_CLASS_ROWS = 40


def write_report(
    folder: Path,
    candidates: Sequence[Candidate],
    images: Images,
    results: Sequence[Results],
    notes: Sequence[str] = (),
) -> None:
    """Write the report of one model, or the comparison of several."""
    histories = {candidate.name: candidate.history for candidate in candidates}
    trained = any(history is not None for history in histories.values())
    write_page(
        folder / REPORT,
        "report.html",
        candidates=candidates,
        data=candidates[0].data,
        images=len(images.labels),
        uneven=metrics.is_uneven(images.labels),
        many_classes=len(candidates[0].data.class_names) > MOST_NAMED,
        notes=notes,
        sections=[_section(folder, candidates, images, result) for result in results],
        training_plot=plot_training(histories, folder / "training.png") if trained else None,
    )


def _section(
    folder: Path, candidates: Sequence[Candidate], images: Images, result: Results
) -> dict[str, Any]:
    """All that the page shows of one protocol."""
    compared = len(result.answers) > 1
    class_names = candidates[0].data.class_names

    def png(name: str, number: int = 0) -> Path:
        return folder / f"{result.protocol}-{name}{f'-{number + 1}' if number else ''}.png"

    models = []
    for number, answers in enumerate(result.answers):
        # The vote has no records of its own, so it borrows the baseline's.
        data = candidates[number % len(candidates)].data
        flips = cut_strips(answers, data, images, metrics.soonest_flips(answers, _FLIPS))
        if flips:
            plot_strips(flips, png("flips", number))
        models.append(
            {
                "name": answers.model,
                "colour": series(number)["color"],
                "steady": metrics.steady_range(answers),
                "scales": _rows(result.scales, answers.model, "scale"),
                "classes": list(_rows(result.classes, answers.model, "class").values()),
                "differences": _rows(result.differences, answers.model, "scale"),
                "hit_rates": _rows(result.hit_rates, answers.model, "metric"),
                "summary": _rows(result.summary, answers.model, "model")[answers.model],
                "confusion_plot": plot_confusion(answers, class_names, png("confusion", number)),
                "flips": flips,
            }
        )

    baseline = result.answers[0]
    chosen = first_of_each_class(images.labels, _SAMPLES)
    samples = cut_strips(baseline, candidates[0].data, images, chosen)
    plot_strips(samples, png("samples"))
    steady = None if compared else metrics.steady_range(baseline)
    return {
        "protocol": PROTOCOLS[result.protocol],
        "scales": [*sorted(baseline.scales), ALL],
        "is_scaled": len(baseline.scales) > 1,
        "models": models,
        "samples": samples,
        "class_numbers": _listed_classes(result.classes["sensitivity"][: len(class_names)]),
        "accuracy_plot": plot_by_scale(result.scales, png("accuracy"), steady=steady),
        "precision_plot": compared and plot_by_scale(result.scales, png("precision"), "precision"),
    }


def _rows(table: pd.DataFrame, model: str, key: str) -> dict[Any, dict[str, Any]]:
    return {row[key]: row for row in table[table["model"] == model].to_dict("records")}


def _listed_classes(sensitivity: pd.Series) -> list[int]:
    """Every class in order or, if they are too many to read, the baseline's weakest."""
    if len(sensitivity) <= _MOST_CLASS_ROWS:
        return list(range(len(sensitivity)))
    return np.argsort(sensitivity.to_numpy(), kind="stable")[:MOST_NAMED].tolist()
