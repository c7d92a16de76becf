"""Fitting models' inputs and classes to the data that they are scored on."""

from collections.abc import Sequence

import numpy as np

from app.evaluation.scoring import classes
from app.evaluation.scoring.classes import are_numbers
from app.evaluation.scoring.conventions import flags_to_settle, settled
from app.evaluation.scoring.detectors import on_windows
from app.evaluation.scoring.runner import Candidate
from app.evaluation.scoring.selection import Images
from app.evaluation.scoring.unscored import unscored_sample
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import Source
from scaleproof.inference.classifier import Classifier, Outputs
from scaleproof.wording import counted, some

_FITTED = {"stretch": "stretched", "crop": "cropped at the centre", "pad": "padded with black"}


def candidates_for(
    models: Sequence[Classifier],
    own: Sequence[Sequence[str]],
    prepared: Sequence[PreparedData],
    images: Images,
) -> tuple[list[Candidate], Images, list[str]]:
    """Each model with its data, the images that are left to score, and notes on how they meet.

    `own` has each model's `output_classes`. All answer in one order: the data's classes, and then
    those that only models have.
    """
    source, notes = prepared[0].source, []
    shared = tuple(dict.fromkeys(name for names in (source.class_names, *own) for name in names))
    is_open = [_is_order_open(model, source) for model in models]
    if any(is_open) or any(model.fed_with for model in models):
        before, is_needed = (
            len(images.examples),
            any(map(flags_to_settle, models, is_open, prepared)),
        )
        sample, images = unscored_sample(prepared[0], images, may_set_aside=is_needed)
        if aside := before - len(images.examples):
            notes.append(
                f"Set aside {counted(aside, 'image')} to find pixel ranges and class orders. To "
                "score those too, give --pixel-range and --class-order."
            )
    candidates = []
    for model, names, is_order_open, own_data in zip(models, own, is_open, prepared, strict=True):
        evidence = ""
        if is_order_open or model.fed_with:
            model, names, evidence = settled(model, names, is_order_open, own_data, sample)
        windows = on_windows(model) if source.has_boxes and len(images.examples) else model
        windows, whole = (_answering_in(shared, each, names) for each in (windows, model))
        candidates.append(Candidate(windows, own_data, whole))
        if model.run is None:
            notes.append(_describe(model, names, evidence))
        if len(images.examples) and (outside := sorted(set(names) - set(source.class_names))):
            notes.append(
                f"{model.name} can also answer {some(outside)}, of which the data has no images. "
                "Such an answer counts as wrong."
            )
    return candidates, images, notes


def _is_order_open(model: Classifier, source: Source) -> bool:
    """Whether it has an output for each class, and nothing says which."""
    is_given = model.knows_classes or (model.foreign and model.foreign.class_order)
    return not is_given and len(model.class_names) == len(source.class_names)


def output_classes(model: Classifier, source: Source, data: DataSettings) -> Sequence[str]:
    """The class of each of the model's outputs, as the data spells it."""
    names, own = source.class_names, model.class_names
    if model.foreign and model.foreign.class_order:
        given = classes.spelled_as_data(classes.read_class_order(model.foreign.class_order), names)
        # The flag holds for every model in the command, so a file's own names come first.
        if not (model.knows_classes and set(names) <= set(classes.spelled_as_data(own, names))):
            classes.check_class_order(model.name, len(own), given, names)
            return given
    if not model.knows_classes:
        return classes.assumed_order(model.name, len(own), names)
    named_labels = not source.is_photos or data.class_names is not None
    if are_numbers(own) and not are_numbers(names) and named_labels and len(own) == len(names):
        named = dict(zip(sorted(own, key=int), names, strict=True))
        return [named[number] for number in own]
    spelled = classes.spelled_as_data(own, names)
    classes.check_known(model.name, spelled, names)
    return spelled


def _answering_in(shared: tuple[str, ...], model: Classifier, own: Sequence[str]) -> Classifier:
    """The model with one probability for each shared class."""
    to_shared = classes.summing_matrix(own, shared)
    places = to_shared.indices

    def forward(images: np.ndarray) -> Outputs:
        outputs = model.forward(images)
        if "candidate_classes" in outputs:
            outputs = outputs | {"candidate_classes": places[outputs["candidate_classes"]]}
        return outputs | {"probabilities": outputs["probabilities"] @ to_shared}

    facts = (model.input_shape, model.fit, model.parameters, model.run, model.foreign)
    return Classifier(
        model.name,
        forward,
        shared,
        *facts,
        reads_originals=model.reads_originals,
        scans=model.scans,
        detection=model.detection,
    )


def _describe(model: Classifier, own: Sequence[str], evidence: str) -> str:
    if model.scans:
        return (
            f"{model.name} scans whole photos, and its outputs are read as {some(own)}.{evidence}"
        )
    pixels = f", as with {model.foreign.as_flags()}" if model.foreign else ""
    return (
        f"{model.name} gets images {_FITTED[model.fit]} to {'x'.join(map(str, model.input_shape))}"
        f"{pixels}, and its outputs are read as {some(own)}.{evidence}"
    )
