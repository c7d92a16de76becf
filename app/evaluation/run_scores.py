"""Scoring a new run, and writing its tables and its report into its folder."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from app.evaluation.gathering import score_candidates, with_baselines, with_findings
from app.evaluation.predictions import read_predictions
from app.evaluation.report.page import write_report
from app.evaluation.results import Results
from app.evaluation.scoring.columns import example_columns
from app.evaluation.scoring.detectors import close_up_cautions, on_windows
from app.evaluation.scoring.folds import FoldModel, held_out_images, score_folds, width_of_interval
from app.evaluation.scoring.photo_selection import choose_examples
from app.evaluation.scoring.runner import Candidate
from app.evaluation.scoring.selection import note_on_scenes
from app.inference.trained import from_run
from app.models import ImageClassifier
from app.runs import Run
from pipelines.atomic import write_text
from pipelines.records.prepared import PreparedData

_HEADLINES = "headlines.json"
_log = logging.getLogger(__name__)


def score_run(
    run: Run,
    model: ImageClassifier,
    data: PreparedData,
    protocols: Sequence[str],
    fold_model: FoldModel | None = None,
) -> Results:
    """Score the test split or, given `fold_model`, the folds. Write the run's tables and report."""
    protocols = data.protocols(protocols)
    images, notes = (
        held_out_images(data, run) if fold_model else choose_examples(data, [run], protocols)
    )
    whole = from_run(run, model)
    windows = on_windows(whole, model) if len(images.examples) else whole
    candidates = [Candidate(windows, data, whole)]
    notes += (
        [note_on_scenes(data, images)] if "scenes" in protocols and len(images.examples) else []
    )
    for note in notes:
        _log.info("%s", note)
    stored = run.manifest()
    columns = example_columns(data.source, stored.data, stored.by)
    if fold_model:
        results = score_folds(run, fold_model, data, images, protocols, columns)
        results = replace(results, by_columns=stored.by)
    else:
        results = score_candidates(candidates, images, protocols, columns, stored.by)
    if data.cross_validates:
        width = width_of_interval(results.unscaled[run.name], data)
        results = replace(results, small_data=(width,))
    results = with_baselines(with_findings(results, {run.name: run}), candidates[0], images)
    results.write(run.folder, named=False)
    if data.source.is_photos:
        write_text(run.folder / _HEADLINES, json.dumps(results.headlines, indent=2) + "\n")
    write_report(run.folder, candidates, images, results, notes)
    return results


def stored_headlines(run: Run) -> list[str]:
    """What a finished run said first, if its table can still be read."""
    stored = run.manifest()
    with suppress(OSError, ValueError):
        return json.loads((run.folder / _HEADLINES).read_bytes())
    with suppress(OSError, ValueError, KeyError, IndexError):
        answers = read_predictions(run.folder).assign(model=run.name)
        is_earlier = stored.has_boxes and not stored.recipe.scan  # no such run finds objects
        cautions = close_up_cautions([run.name] * is_earlier, on_photos=False)
        results = Results(answers, by_columns=stored.by, cautions=cautions)
        return with_findings(results, {run.name: run}).headlines
    return [*filter(None, (stored.border_finding, stored.scan_finding))]
