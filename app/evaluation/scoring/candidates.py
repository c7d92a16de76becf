"""Fitting models' inputs and classes to the data that they are scored on."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import eye_array

from app.evaluation.scoring import classes
from app.evaluation.scoring.classes import are_numbers
from app.evaluation.scoring.runner import Candidate
from app.inference.classifier import Classifier, Outputs
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import Source
from pipelines.wording import some

_FITTED = {"stretch": "stretched", "crop": "cropped at the centre", "pad": "padded with black"}
_log = logging.getLogger(__name__)


def candidates_for(
    models: Sequence[Classifier], source: Source, data: DataSettings
) -> tuple[list[Candidate], list[str]]:
    """Each model with the data at its shape, and notes on how they meet.

    All answer in one order: the data's classes, and then those that only models have.
    """
    own = [_output_classes(model, source, data) for model in models]
    shared = tuple(dict.fromkeys(name for names in (source.class_names, *own) for name in names))
    candidates, notes = [], []
    for model, names in zip(models, own, strict=True):
        prepared = PreparedData(source, replace(data, fit=model.fit), model.input_shape)
        candidates.append(Candidate(_answering_in(shared, model, names), prepared))
        if model.run is None:
            notes.append(_describe(model, names))
        if outside := sorted(set(names) - set(source.class_names)):
            notes.append(
                f"{model.name} can also answer {some(outside)}, of which the data has no images. "
                "Such an answer counts as wrong."
            )
    return candidates, notes


def _output_classes(model: Classifier, source: Source, data: DataSettings) -> Sequence[str]:
    """The class of each of the model's outputs, as the data spells it."""
    names, own = source.class_names, model.class_names
    if model.foreign and model.foreign.class_order:
        given = classes.spelled_as_data(classes.read_class_order(model.foreign.class_order), names)
        # The flag holds for every model in the command, so a file's own names come first.
        if not (model.knows_classes and set(names) <= set(classes.spelled_as_data(own, names))):
            classes.check_class_order(model.name, len(own), given, names)
            return given
    if not model.knows_classes:
        assumed = classes.assumed_order(model.name, len(own), names)
        if are_numbers(assumed) and list(assumed) != (by_number := sorted(assumed, key=int)):
            _log.warning(
                "Reading the outputs of %s in alphabetical order, as Keras numbers class folders: "
                "%s. If they run by number, give --class-order %s.",
                model.name,
                some(assumed),
                " ".join(by_number[:12]) + " ..." * (len(by_number) > 12),
            )
        return assumed
    named_labels = not source.is_photos or data.class_names is not None
    if are_numbers(own) and not are_numbers(names) and named_labels and len(own) == len(names):
        named = dict(zip(sorted(own, key=int), names, strict=True))
        return [named[number] for number in own]
    spelled = classes.spelled_as_data(own, names)
    classes.check_known(model.name, spelled, names)
    return spelled


def _answering_in(shared: tuple[str, ...], model: Classifier, own: Sequence[str]) -> Classifier:
    """The model with one probability for each shared class. Outputs of one name add up."""
    place = {name: number for number, name in enumerate(shared)}
    to_shared = eye_array(len(shared), dtype=np.float32, format="csr")[[*map(place.get, own)]]

    def forward(images: np.ndarray) -> Outputs:
        outputs = model.forward(images)
        return outputs | {"probabilities": outputs["probabilities"] @ to_shared}

    facts = (model.input_shape, model.fit, model.parameters, model.run, model.foreign)
    return Classifier(model.name, forward, shared, *facts, reads_originals=model.reads_originals)


def _describe(model: Classifier, own: Sequence[str]) -> str:
    pixels = ""
    if flags := model.foreign:
        black, white = flags.pixel_range or (0, 255)
        pixels = f", as {'BGR ' * flags.bgr}pixels from {black:g} to {white:g}"
        pixels += ", then standardised" * ((flags.pixel_mean, flags.pixel_std) != ((0,), (1,)))
    return (
        f"{model.name} gets images {_FITTED[model.fit]} to {'x'.join(map(str, model.input_shape))}"
        f"{pixels}, and its outputs are read as {some(own)}. Unless it is a run's model.keras, "
        "nothing records which images it trained on: if any are among these, its score is too high."
    )
