"""`evaluate`: any models, on the same images."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from app.evaluation.answers import UNSCALED
from app.evaluation.classes import are_numbers, check_count, output_order, read_class_order
from app.evaluation.destination import check_destination, earlier_files
from app.evaluation.loading import LoadedModel, load_models
from app.evaluation.metrics import is_guesswork
from app.evaluation.predictions import Candidate, list_images
from app.evaluation.report import write_report
from app.evaluation.results import Results
from app.evaluation.scoring import read_history, score, tabulate
from app.evaluation.selection import (
    Images,
    count_vanished,
    sample_by_class,
    seen_by,
    split_to_score,
)
from app.evaluation.settings import EvaluationSettings, ForeignSettings
from app.evaluation.tables import write_csv
from app.runs import Manifest, Run, new_folder
from app.serving.catalog import LOCAL_DATA
from pipelines.errors import UserError
from pipelines.prepared import PreparedData, prepare
from pipelines.protocols import DEFAULT_PROTOCOL
from pipelines.settings import DataSettings
from pipelines.sources import Source, open_source
from pipelines.wording import counted, some

_log = logging.getLogger(__name__)


def evaluate(settings: EvaluationSettings) -> tuple[Path, list[Results]]:
    """Score the models and write the tables and the report. Returns their folder too."""
    check_destination(settings.out or Path("runs/evaluation"))
    models = load_models(settings)
    runs = [model.run for model in models if model.run]
    if len(runs) == len(models) and settings.foreign != ForeignSettings():
        raise UserError(
            "A run knows its own pixels, size, fit, classes and outputs. Leave out the flags for "
            "those: they describe models that were not trained here."
        )
    first_run = runs[0].manifest() if runs else None
    protocols = settings.protocol or (first_run.protocols if first_run else (DEFAULT_PROTOCOL,))
    source, data_settings = open_data(settings, first_run)
    candidates = [_candidate(model, source, data_settings, settings) for model in models]

    images, notes = choose_images(candidates[0].data, protocols[0], runs, settings)
    notes += [_describe_foreign(model, source, settings) for model in models if not model.run]
    for note in notes:
        _log.info("%s", note)
    results = score(candidates, images, protocols, settings.vote)
    for model, answers in zip(models, results[0].answers, strict=False):
        if not model.run and is_guesswork(answers):
            notes.append(
                f"{model.name} does no better than always naming the largest class. "
                "Check --pixel-range and --class-order."
            )
            _log.warning("%s", notes[-1])

    folder = settings.out or new_folder(Path("runs", f"{source.name}-evaluation"))
    folder.mkdir(parents=True, exist_ok=True)
    tables = tabulate(results, images, source.class_names)
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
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
    if settings.data not in (None, data.data):
        data = replace(data, data=settings.data, class_names=None, skip_unreadable=False)
    data = replace(
        data,
        class_names=settings.class_names or data.class_names,
        skip_unreadable=settings.skip_unreadable or data.skip_unreadable,
    )
    try:
        source = open_source(data)
    except UserError as error:
        if run and settings.data is None:
            error.add_note("That is the run's own data. If it has moved, give it with --data.")
        raise
    unnamed = are_numbers(source.class_names)
    names = run.class_names if run else ()
    if unnamed and len(names) == len(source.class_names) and not are_numbers(names):
        _log.info("Taking the numbered labels to mean %s.", some(names, 10))
        data = replace(data, class_names=names)
        source = open_source(data)
    return source, data


def _candidate(
    model: LoadedModel, source: Source, data: DataSettings, settings: EvaluationSettings
) -> Candidate:
    """The model with its outputs in the data's order, and the data at the model's shape."""
    names: Sequence[str] = source.class_names
    check_count(model.name, model.classes, names)
    if model.run is None:
        given = settings.foreign.class_order
        order = output_order(model.name, read_class_order(given, names) if given else names, names)
        if not given and are_numbers(names) and list(names) != sorted(names, key=int):
            _log.warning(
                "Reading the outputs of %s in alphabetical order, as Keras numbers class folders: "
                "%s. If they run by number, give --class-order %s.",
                model.name,
                some(names),
                " ".join(sorted(names, key=int)[:12]) + " ..." * (len(names) > 12),
            )
    else:
        own = model.run.manifest().class_names
        named_labels = not source.is_photos or data.class_names is not None
        if are_numbers(own) and not are_numbers(names) and named_labels:
            names = sorted(own, key=int)
        order = output_order(model.name, own, names)
    return Candidate(
        model.name,
        lambda images: model.classify(images)[:, order],
        prepare(source, replace(data, fit=model.fit), model.shape),
        model.parameters,
        read_history(model.run) if model.run else None,
    )


def choose_images(
    data: PreparedData, protocol: str, runs: Sequence[Run], settings: EvaluationSettings
) -> tuple[Images, list[str]]:
    """The images to score, and notes on those that are left out."""
    split = split_to_score(data.source, runs)
    listing = list_images(data.scaled(split, protocol)[UNSCALED])
    chosen = ~listing["digest"].isin(seen_by(runs, data.source)).to_numpy()
    seen = "trained or validated on"
    if (data.source.catalog["group"] != "").any():
        seen += ", or that share a group with those"
    if not chosen.any():
        raise UserError(
            f"All {len(chosen):,} images are ones that a run has {seen}, so a score on them would "
            "mean nothing. Give other images with --data, or compare runs of one --split-seed."
        )
    notes = []
    if split == "validation":
        notes.append("The data has no test split, so its validation split is scored.")
    if not chosen.all():
        notes.append(f"Left out {counted((~chosen).sum(), 'image')} that a run has {seen}.")
    if split == "all" and (vanished := count_vanished(runs, data.source)):
        notes.append(
            f"The data no longer has {counted(vanished, 'image')} that a run has seen. If they "
            "were resized or saved anew, they pass for new images and the score is too high."
        )
    labels = listing["label"].to_numpy()
    if settings.per_class:
        chosen = sample_by_class(labels, chosen, settings.per_class, settings.seed)
        sample = counted(settings.per_class, "image")
        notes.append(f"A random sample of {sample} a class is scored, with seed {settings.seed}.")
    counts = np.bincount(labels[chosen], minlength=len(data.class_names))
    if short := list(compress(data.class_names, counts < (settings.per_class or 1))):
        amount = "Fewer" if settings.per_class else "No"
        notes.append(f"{amount} images are left to score in class {some(short)}.")
    return Images.of(listing, split, chosen), notes


def _describe_foreign(model: LoadedModel, source: Source, settings: EvaluationSettings) -> str:
    flags = settings.foreign
    black, white = flags.pixel_range or (0, 255)
    plain = (flags.pixel_mean, flags.pixel_std) == ((0,), (1,))
    standardised = "" if plain else ", then standardised"
    order = source.class_names
    if flags.class_order:
        order = tuple(read_class_order(flags.class_order, order))
    return (
        f"{model.name} gets {'x'.join(map(str, model.shape))} pixels from {black:g} to {white:g}"
        f"{standardised}, and its outputs are read as {some(order)}. Nothing records which images "
        "it trained on: if any are among these, its score is too high."
    )
