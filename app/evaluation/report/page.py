"""`report.html`, and its plots as PNG files beside it."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd

from app.evaluation.metrics import accuracy
from app.evaluation.metrics.breakdown import shown_values, title_of
from app.evaluation.metrics.confidence import confident_mistakes
from app.evaluation.metrics.confusion import MOST_NAMED
from app.evaluation.predictions import class_names_of
from app.evaluation.report.display import (
    baselines_for_display,
    main_protocols,
    other_classes_for_display,
)
from app.evaluation.report.label_issues import label_issues_section
from app.evaluation.report.photos import photos_section
from app.evaluation.report.sections import Section, numbered
from app.evaluation.report.strips import Strip, cut_strips, deciding_windows, picture_families
from app.evaluation.results import Results
from app.evaluation.scoring.runner import Candidate
from app.evaluation.scoring.selection import Images
from app.reporting.page import write_page
from app.reporting.plots import plot_by_value, plot_training

REPORT = "report.html"
_MISTAKES = 18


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
    # The vote has no records of its own, so it borrows the baseline's.
    by_name = dict(zip(results.models, cycle(candidates)))
    data, has_images = candidates[0].data, not results.predictions.empty
    others = results.other_classes
    # A model may answer outside the data's classes.
    class_names = class_names_of(results.predictions) if has_images else data.class_names
    write_page(
        folder / REPORT,
        "report.html",
        "app.evaluation.report",
        candidates=[candidate.model for candidate in candidates],
        data=data,
        compared=len(results.models) > 1,
        photos=results.photos and photos_section(folder, results.photos, data.whole_photos),
        images=len(images.examples),
        uneven=has_images and accuracy.is_uneven(images.examples["label"].to_numpy()),
        class_names=class_names,
        many_classes=len(class_names) > MOST_NAMED,
        notes=notes,
        headlines=results.headlines,
        baselines=baselines_for_display(results.baselines),
        near_duplicates=data.near_duplicates,
        pictured=picture_families(data),
        sections=[
            Section(folder, by_name, images, results, name).drawn()
            for name in main_protocols(results.predictions["protocol"])
        ],
        scans=[
            (each, deciding_windows(results.unscaled[each.model.name], each, images))
            for each in candidates
            if each.model.scans and has_images
        ],
        breakdowns=[
            _breakdown(results, column, numbered(folder, "by", number))
            for number, column in enumerate(results.breakdowns)
        ],
        mistakes={
            name: _mistakes(rows, by_name[name], images) for name, rows in results.unscaled.items()
        },
        other_classes=None if others is None else other_classes_for_display(others),
        label_issues=label_issues_section(folder, data),
        training_plot=plot_training(histories, folder / "training.png") if trained else None,
    )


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


def _mistakes(rows: pd.DataFrame, candidate: Candidate, images: Images) -> list[list[Strip]]:
    pairs = [pair["source"].tolist() for pair in confident_mistakes(rows, _MISTAKES)]
    sources = [source for pair in pairs for source in pair]
    strips = iter(cut_strips(rows, candidate, images, sources))
    return [[next(strips) for _ in pair] for pair in pairs]
