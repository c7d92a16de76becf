"""Images of classes that a model lacks. They have no accuracy: the right label is `unknown`."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from app.evaluation.scoring.classes import are_numbers, spelled_as_data
from app.evaluation.scoring.detectors import on_windows
from pipelines.sources import Source
from pipelines.views.protocols import View
from pipelines.views.rendering import originals
from scaleproof.cluster import ordered_map
from scaleproof.inference import labels
from scaleproof.inference.classifier import Classifier
from scaleproof.progress import track


def lacking_classes(model: Classifier, source: Source) -> list[str]:
    """The data's classes that the model lacks, if it can say `unknown`."""
    if not model.knows_classes or are_numbers(model.class_names) != are_numbers(source.class_names):
        return []
    own = spelled_as_data(model.class_names, source.class_names)
    lacking = [name for name in source.class_names if name not in own]
    blank = np.zeros((1, *model.input_shape), np.uint8)
    return lacking if lacking and "is_known" in model.forward(blank) else []


def answer_other_classes(
    model: Classifier, source: Source, examples: pd.DataFrame, lacking: Sequence[str]
) -> pd.DataFrame:
    """The `model`, `source`, `class` and `label` of those examples whose class is `lacking`."""
    classes = np.array(source.class_names, object)[examples["label"]]
    chosen, name = np.isin(classes, lacking), model.name
    model, given = on_windows(model) if source.has_boxes else model, []
    views = originals(source, examples, chosen, model.input_shape, model.fit, [View()], model.scans)
    images = (model.fitted(image) for (image,) in views)
    batches = iter(lambda: list(islice(images, model.batch_size)), []) if chosen.any() else ()
    with track("Scoring other classes", chosen.sum()) as advance:
        for outputs in ordered_map(model.outputs, batches):
            given += labels.ranked(outputs, model.class_names)[0][:, 0].tolist()
            advance(len(outputs["probabilities"]))
    facts = {"source": examples["source"].to_numpy()[chosen], "class": classes[chosen]}
    return pd.DataFrame({"model": name, **facts, "label": given})
