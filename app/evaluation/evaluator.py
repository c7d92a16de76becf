"""`evaluate`: scoring any models on the same images, and writing the tables and the report."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from app.evaluation.gathering import score_candidates, with_baselines, with_findings
from app.evaluation.metrics.unknown import rejection_table
from app.evaluation.predictions import OWN_COLUMNS
from app.evaluation.reopening import open_data
from app.evaluation.report.destination import check_destination, earlier_files
from app.evaluation.report.page import write_report
from app.evaluation.results import Results
from app.evaluation.scoring.candidates import candidates_for, output_classes
from app.evaluation.scoring.columns import check_by, example_columns
from app.evaluation.scoring.other_classes import answer_other_classes, lacking_classes
from app.evaluation.scoring.photo_selection import choose_examples
from app.evaluation.scoring.runner import VOTE, Candidate
from app.evaluation.scoring.selection import Images, choose_images, note_on_scenes
from app.evaluation.settings import EvaluationSettings
from app.inference.added_look import with_second_look
from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from app.inference.trained import from_run
from app.runs import Run, new_folder
from app.runs.run import seen_by_model
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import reading_records
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.sources.boxes.source import NoObjectsError
from pipelines.views.protocols import PHOTOS, PROTOCOLS, RESOLUTIONS
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier
from scaleproof.wording import some

_log = logging.getLogger(__name__)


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
    results = score_candidates(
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
    results = with_findings(replace(results, other_classes=rejections), trained)
    results = with_baselines(results, candidates[0], images)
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
