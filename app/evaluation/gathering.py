"""Gathering the `Results` of some models: their scores, baselines and findings from training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from app.evaluation.baselines.stored import answers_of
from app.evaluation.metrics.baselines import baseline_table
from app.evaluation.photo_results import PhotoResults
from app.evaluation.predictions import OWN_COLUMNS
from app.evaluation.results import Results
from app.evaluation.scoring.detectors import close_up_cautions
from app.evaluation.scoring.photos import score_photos
from app.evaluation.scoring.runner import Candidate, score
from app.evaluation.scoring.selection import Images
from app.runs import Run
from pipelines.views.protocols import PHOTOS


def score_candidates(
    candidates: Sequence[Candidate],
    images: Images,
    protocols: Sequence[str],
    columns: pd.DataFrame,
    by: tuple[str, ...],
    *,
    vote: bool = False,
    min_probability: float | None = None,
    has_other_classes: bool = False,
) -> Results:
    """The whole photos, if there are any, and then the images or windows, if there are any."""
    data, photos = candidates[0].data, None
    if images.photos is not None:
        score_one = partial(
            score_photos,
            source=data.whole_photos,
            photos=images.photos,
            columns=columns.set_axis(data.source.examples["source"]),
            min_probability=min_probability,
            has_other_classes=has_other_classes,
        )
        photos = PhotoResults([score_one(each.on_photos or each.model) for each in candidates], by)
    if len(images.examples):
        others = [name for name in protocols if name != PHOTOS]
        results = score(candidates, images, others, vote, columns)
    else:
        results = Results(pd.DataFrame(columns=OWN_COLUMNS))
    plain = [each.model.name for each in candidates if not each.model.detection]
    cautions = close_up_cautions(plain * data.source.has_boxes, on_photos=photos is not None)
    return replace(results, by_columns=by, photos=photos, cautions=cautions)


def with_findings(results: Results, runs: Mapping[str, Run]) -> Results:
    """With what the runs, by their models' names, found out in training."""
    stored, named = {name: run.manifest() for name, run in runs.items()}, len(results.models) > 1
    borders = dict.fromkeys(each.border_finding for each in stored.values() if each.border_finding)
    scans = (
        f"{n}: " * named + each.scan_finding for n, each in stored.items() if each.scan_finding
    )
    return replace(results, border_findings=tuple(borders), scan_findings=tuple(scans))


def with_baselines(results: Results, first: Candidate, images: Images) -> Results:
    """With the first model's, if it is a run that has some. One class is too few to compare on."""
    run = first.model.run
    if not run or results.predictions.empty or images.examples["label"].nunique() < 2:
        return results
    if (answers := answers_of(run, first.data, images.examples)) is None:
        return results
    return replace(results, baselines=baseline_table(results.unscaled[first.model.name], answers))
