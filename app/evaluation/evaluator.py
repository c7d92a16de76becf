"""Scoring a new run, or any models on the same images, and writing the tables and the report."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from app.evaluation.baselines.stored import answers_of
from app.evaluation.metrics.baselines import baseline_table
from app.evaluation.metrics.unknown import rejection_table
from app.evaluation.photo_results import PhotoResults
from app.evaluation.predictions import OWN_COLUMNS, read_predictions
from app.evaluation.report.destination import check_destination, earlier_files
from app.evaluation.report.page import write_report
from app.evaluation.results import Results
from app.evaluation.scoring.candidates import candidates_for, output_classes
from app.evaluation.scoring.classes import are_numbers
from app.evaluation.scoring.columns import check_by, example_columns
from app.evaluation.scoring.detectors import close_up_cautions, on_windows
from app.evaluation.scoring.folds import FoldModel, held_out_images, score_folds, width_of_interval
from app.evaluation.scoring.other_classes import answer_other_classes, lacking_classes
from app.evaluation.scoring.photo_selection import choose_examples
from app.evaluation.scoring.photos import score_photos
from app.evaluation.scoring.runner import VOTE, Candidate, score
from app.evaluation.scoring.selection import Images, choose_images, note_on_scenes
from app.evaluation.settings import EvaluationSettings
from app.inference.added_look import with_second_look
from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from app.inference.trained import from_run
from app.models import ImageClassifier
from app.runs import Manifest, Run, new_folder
from app.runs.earlier import by_current_rules, keeps_earlier_rules
from app.runs.run import seen_by_model
from pipelines.atomic import write_text
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import reading_records
from pipelines.settings import DataSettings, ReadingSettings
from pipelines.sources import Source, open_source
from pipelines.sources.boxes.source import NoObjectsError
from pipelines.views.protocols import PHOTOS, PROTOCOLS, RESOLUTIONS
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.exports import LOCAL_DATA
from scaleproof.wording import some

_UNSET: dict[str, Any] = {"data": None, "class_names": None, "skip_unreadable": False}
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
        results = _score(candidates, images, protocols, columns, stored.by)
    if data.cross_validates:
        width = width_of_interval(results.unscaled[run.name], data)
        results = replace(results, small_data=(width,))
    results = _with_baselines(_with_findings(results, {run.name: run}), candidates[0], images)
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
        return _with_findings(results, {run.name: run}).headlines
    return [*filter(None, (stored.border_finding, stored.scan_finding))]


def _score(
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


def _with_findings(results: Results, runs: Mapping[str, Run]) -> Results:
    """With what the runs, by their models' names, found out in training."""
    stored, named = {name: run.manifest() for name, run in runs.items()}, len(results.models) > 1
    borders = dict.fromkeys(each.border_finding for each in stored.values() if each.border_finding)
    scans = (
        f"{n}: " * named + each.scan_finding for n, each in stored.items() if each.scan_finding
    )
    return replace(results, border_findings=tuple(borders), scan_findings=tuple(scans))


def _with_baselines(results: Results, first: Candidate, images: Images) -> Results:
    """With the first model's, if it is a run that has some. One class is too few to compare on."""
    run = first.model.run
    if not run or results.predictions.empty or images.examples["label"].nunique() < 2:
        return results
    if (answers := answers_of(run, first.data, images.examples)) is None:
        return results
    return replace(results, baselines=baseline_table(results.unscaled[first.model.name], answers))


@reading_records()
def evaluate(settings: EvaluationSettings) -> tuple[Path, Results]:
    """Score the models and write the tables and the report. Returns their folder too."""
    check_destination(settings.out or Path("runs/evaluation"))
    models = [load_classifier(path, settings.foreign) for path in settings.models]
    _name_apart(models, settings.models)
    runs = [model.run for model in models if model.run]
    others = {
        model.name: path
        for model, path in zip(models, settings.models, strict=True)
        if not model.run
    }
    stamps = {name: seen_by_model(path) for name, path in others.items()}
    if settings.second_look:
        models += _with_second_looks(models)
    if not any(model.foreign for model in models) and settings.foreign != ForeignSettings():
        raise UserError(
            "A run knows its own pixels, size, fit, classes and outputs. Leave out the flags for "
            "those: they describe models that were not trained here."
        )
    first_run = runs[0].manifest() if runs else None
    detects = any(model.detection for model in models)
    try:
        source, data_settings = open_data(settings, first_run)
    except NoObjectsError as error:
        if not (detects and all(model.knows_classes and not model.fed_with for model in models)):
            raise
        source, data_settings = error.source(), DataSettings(settings.data)
    check_by(settings.by, source, data_settings)
    by = settings.by or (first_run.by if first_run else ())
    if not (settings.assume_unseen or "test" in source.own_splits):
        _check_traceable(models, runs)
    seen = {digest: text for stamp in stamps.values() for digest, text in stamp.items()}
    lacking, rejections = [lacking_classes(model, source) for model in models], None
    if any(lacking):
        data = PreparedData(source, data_settings, models[0].input_shape)
        images, notes = choose_images(data, runs, settings.per_class, settings.seed, seen)
        pairs = zip(models, lacking, strict=True)
        answers = [answer_other_classes(x, source, images.examples, names) for x, names in pairs]
        rejections = rejection_table(pd.concat(answers, ignore_index=True))
        if not (shared := [x for x in source.class_names if not any(x in own for own in lacking)]):
            results = Results(pd.DataFrame(columns=OWN_COLUMNS), other_classes=rejections)
            return _write(settings, [Candidate(x, data) for x in models], images, results, notes)
        source = open_source(data_settings := replace(data_settings, classes=tuple(shared)))
    classes = [output_classes(model, source, data_settings) for model in models]
    prepared = [
        PreparedData(
            source, replace(data_settings, fit=model.fit), model.input_shape, finds_objects=detects
        )
        for model in models
    ]

    data = prepared[0]
    # A run's protocols hold for its own kind of data: scenes need boxes, and boxes deserve scenes.
    own = first_run.protocols if first_run and source.fingerprint == first_run.fingerprint else ()
    if first_run and not (own or source.has_boxes):
        own = tuple(name for name in first_run.protocols if not PROTOCOLS[name].needs_boxes)
    if any(model.scans for model in models) and not (source.has_boxes or (own and models[0].scans)):
        own = (RESOLUTIONS,)
    if own and data.finds_objects and not (runs[0] is models[0].run and models[0].detection):
        own = (PHOTOS, *own)
    protocols = data.protocols(settings.protocol or own)
    if settings.min_probability is not None and not (detects and PHOTOS in protocols):
        raise UserError(
            "--min-probability needs a model that finds objects, and --protocol photos. Leave it "
            "out."
        )
    images, notes = choose_examples(data, runs, protocols, settings.per_class, settings.seed, seen)
    candidates, images, how_fed = candidates_for(models, classes, prepared, images)
    notes += (
        [note_on_scenes(data, images)] if "scenes" in protocols and len(images.examples) else []
    )
    notes += how_fed
    if settings.vote and PHOTOS in protocols:
        notes.append("--vote averages the probabilities of classes, so it leaves out whole photos.")
    if unrecorded := [name for name, stamp in stamps.items() if not stamp]:
        notes.append(
            f"For {some(unrecorded)}, nothing records which images it trained on: if any are among "
            "these, its score is too high."
        )
    for note in notes:
        _log.info("%s", note)
    columns = example_columns(source, data_settings, by)
    results = _score(
        candidates,
        images,
        protocols,
        columns,
        by,
        vote=settings.vote,
        min_probability=settings.min_probability,
        has_other_classes=data_settings.classes is not None,
    )
    trained = {model.name: model.run for model in models[: len(settings.models)] if model.run}
    results = _with_findings(replace(results, other_classes=rejections), trained)
    results = _with_baselines(results, candidates[0], images)
    for name in (model.name for model in models if model.foreign):
        if name in results.guesswork:
            notes.append(f"If {name} should do better, check --pixel-range and --class-order.")
            _log.warning("%s", notes[-1])
    return _write(settings, candidates, images, results, notes)


def _write(
    settings: EvaluationSettings,
    candidates: Sequence[Candidate],
    images: Images,
    results: Results,
    notes: Sequence[str],
) -> tuple[Path, Results]:
    name = candidates[0].data.source.name
    folder = settings.out or new_folder(Path("runs", f"{name}-evaluation"))
    folder.mkdir(parents=True, exist_ok=True)
    tables = results.write(folder)
    for path in earlier_files(folder):
        if path.stem not in tables:
            path.unlink()
    write_report(folder, candidates, images, results, notes)
    return folder, results


def open_data(settings: EvaluationSettings, run: Manifest | None) -> tuple[Source, DataSettings]:
    """The data that was asked for or else the run's, to be split as the run's was."""
    data = run.data if run else DataSettings()
    if settings.data is None and data.data == LOCAL_DATA:
        raise UserError(
            "An export does not record where its images lie. Give them with --data; those that it "
            "trained or validated on are still left out."
        )
    given = {
        name: value
        for name, default in (vars(ReadingSettings()) | _UNSET).items()
        if (value := getattr(settings, name)) != default
    }
    is_other = settings.data not in (None, data.data)
    if run and is_other and keeps_earlier_rules(run, settings.data, settings.image_root):
        is_other = False
    data = replace(data, close_ups=False)  # it bears on training alone
    data = replace(by_current_rules(data), **_UNSET | given) if is_other else replace(data, **given)
    usual = vars(ReadingSettings(label_case=data.label_case, classes=data.classes)) | given
    plain = replace(data, **usual)
    try:
        source = open_source(data)
    except NoObjectsError:
        raise
    except UserError as error:
        if run and settings.data is None:
            error.add_note("That is the run's own data. If it has moved, give it with --data.")
        if not is_other or plain == data:
            raise
        source = open_source(data := plain)  # other data need not be laid out as the run's was
    unnamed = are_numbers(source.class_names)
    names = run.class_names if run else ()
    if unnamed and len(names) == len(source.class_names) and not are_numbers(names):
        _log.info("Taking the numbered labels to mean %s.", some(names, 10))
        data = replace(data, class_names=names)
        source = open_source(data)
    return source, data


def _check_traceable(models: Sequence[Classifier], runs: Sequence[Run]) -> None:
    """Refuse a copy of our own model that might be scored on the images that it trained on."""
    known = {None, *(run.manifest().run_id for run in runs)}
    for model in models:
        if model.lost_run not in known:
            raise UserError(
                f"{model.name} is a copy of a scaleproof model that does not record the images it "
                "trained on, so they cannot be left out. Score its run or its whole export, or "
                "export the run again. If it has seen none of these images, add --assume-unseen."
            )


def _with_second_looks(models: Sequence[Classifier]) -> list[Classifier]:
    """Of those that can have one, since the others may be here to be compared with them."""
    added, refusals = [], []
    for model in models:
        try:
            if not (model.run and model.run.model_path.is_file()):
                raise UserError(f"{model.name} is no run's folder, which --second-look needs.")
            twice = from_run(model.run, with_second_look(model.run))
            added.append(replace(twice, name=f"{model.name} + second look"))
        except UserError as refusal:
            refusals.append(str(refusal))
    if not added:
        raise UserError(" ".join(refusals))
    for text in refusals:
        _log.info("%s", text)
    return added


def _name_apart(models: Sequence[Classifier], paths: Sequence[Path]) -> None:
    """Models that share a name go by their paths, and then by their places."""
    for longer in (map(str, paths), (f"{path} ({at})" for at, path in enumerate(paths, 1))):
        times = Counter([VOTE, *(model.name for model in models)])
        for model, name in zip(models, longer, strict=True):
            model.name = model.name if times[model.name] == 1 else name
