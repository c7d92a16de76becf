"""Fitting a model's inputs and classes to the data that it is scored on."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from app.evaluation.classes import are_numbers, check_count, output_order, read_class_order
from app.evaluation.scoring import Candidate
from app.evaluation.settings import EvaluationSettings
from app.inference.classifier import Classifier
from pipelines.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import Source
from pipelines.wording import some

_log = logging.getLogger(__name__)


def candidate(
    model: Classifier, source: Source, data: DataSettings, settings: EvaluationSettings
) -> Candidate:
    """The model with its outputs in the data's order, and the data at the model's shape."""
    names: Sequence[str] = source.class_names
    check_count(model.name, len(model.class_names), names)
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
        own = model.class_names
        named_labels = not source.is_photos or data.class_names is not None
        if are_numbers(own) and not are_numbers(names) and named_labels:
            names = sorted(own, key=int)
        order = output_order(model.name, own, names)
    prepared = PreparedData(source, replace(data, fit=model.fit), model.input_shape)
    return Candidate(model.reordered(order, source.class_names), prepared)


def describe_foreign(model: Classifier, source: Source, settings: EvaluationSettings) -> str:
    flags = settings.foreign
    black, white = flags.pixel_range or (0, 255)
    plain = (flags.pixel_mean, flags.pixel_std) == ((0,), (1,))
    standardised = "" if plain else ", then standardised"
    order = source.class_names
    if flags.class_order:
        order = tuple(read_class_order(flags.class_order, order))
    return (
        f"{model.name} gets {'x'.join(map(str, model.input_shape))} pixels from {black:g} to "
        f"{white:g}{standardised}, and its outputs are read as {some(order)}. Nothing records "
        "which images it trained on: if any are among these, its score is too high."
    )
