"""What each part of `robust` is worth: the same weights, with one part after another left out."""

import keras
import numpy as np
import pandas as pd

from app.analysis.context import Context, Finding, in_batches
from app.evaluation.intervals import paired_difference
from app.evaluation.predictions import is_correct, prediction_rows
from app.inference.trained import traced
from app.layers import ZoomColumns
from app.layers.scout import scout_of
from app.models import logits_of
from app.reporting.tables import percent, with_interval, write_csv
from pipelines.progress import track
from pipelines.protocols import PROTOCOLS

WHOLE = "whole model"
_PROTOCOLS = ("seven-scales", "seven-scales-clutter", "seven-scales-smear")
_MOST_IMAGES, _MOST_VALUES = 2000, 2**23


def study(context: Context) -> Finding:
    models = variants(context.own.model)
    for baseline in context.models[1:]:
        models[f"baseline: {baseline.name}"] = baseline.model
        if not scout_of(baseline.model):
            models[f"baseline: {baseline.name}, in the same columns"] = _in_columns(
                baseline.model, context.own.model.get_layer("columns")
            )
    classifiers = {name: traced(model) for name, model in models.items()}
    numbers = context.drawn(_MOST_IMAGES, _MOST_VALUES)
    examples, names, rows = context.images.examples.iloc[numbers], context.data.class_names, []
    with track("Scoring the parts", len(_PROTOCOLS) * len(models) * len(numbers)) as advance:
        for protocol in _PROTOCOLS:
            images, answers = context.pixels(numbers.tolist(), PROTOCOLS[protocol].views), {}
            for name, classify in classifiers.items():
                own = answers[name] = pd.concat(
                    prediction_rows(examples, scores.argmax(-1), scores.max(-1), names)
                    for scores in in_batches(classify, images).swapaxes(0, 1)
                )
                row = {"variant": name, "protocol": protocol, "images": len(numbers)}
                row["accuracy"] = is_correct(own).mean()
                rows.append(row | paired_difference(own, answers[WHOLE]))
                advance(len(numbers))
    table = pd.DataFrame(rows)
    write_csv(table, context.folder / "parts.csv")

    change = table.apply(with_interval, axis=1).where(table["variant"] != WHOLE, "")
    shown = table[["protocol", "variant"]].assign(
        accuracy=table["accuracy"].map(percent), points=change
    )
    return Finding(
        "Accuracy without each part",
        f"Over all scales of the same {len(numbers):,} images, with paired 95% intervals and no "
        "retraining. One part after another is taken from the model, and none is put back.",
        table=shown,
    )


def variants(model: keras.Model) -> dict[str, keras.Model]:
    """Models that share the weights of a `robust` one. The first is itself."""
    placements, logits = model.get_layer("scout").output, model.get_layer("logits")
    columns = model.get_layer("columns")
    single = ZoomColumns(columns.classifier, [min(columns.zooms, key=lambda zoom: abs(zoom - 1))])
    windows = {
        "one column": placements,
        "one column, no position": placements * np.array([1, 0, 0], np.float32),
        "one column, no scout": None,
    }
    return {WHOLE: model} | {
        name: keras.Model(model.input, logits(single(model.input, window)))
        for name, window in windows.items()
    }


def _in_columns(model: keras.Model, like: ZoomColumns) -> keras.Model:
    """Averaging several looks helps any model, so a fair rival gets them too."""
    images = keras.Input(model.input_shape[1:])
    return keras.Model(images, ZoomColumns(logits_of(model), like.zooms, like.flip)(images))
