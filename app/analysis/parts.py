"""What each part of `robust` is worth: the same weights, with one part after another left out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pandas as pd

from app.analysis.context import Context, Finding
from app.analysis.trials import Trial
from app.evaluation.metrics.intervals import paired_difference
from app.evaluation.predictions import is_correct, prediction_rows
from app.inference.classifier import Classifier, Outputs
from app.inference.trained import from_run
from app.layers import ZoomColumns
from app.layers.convolution import Tensor
from app.layers.looks.auxiliary import auxiliaries
from app.layers.looks.first_look import first_look_of
from app.layers.looks.second_look import SecondLook, second_look_of
from app.models import logits_of
from app.models.heads import through
from app.reporting.tables import percent, with_interval, write_csv

WHOLE = "whole model"
LOOKS = (WHOLE, "first look alone", "second look alone")


def study(context: Context, trials: Sequence[Trial]) -> Finding:
    rows = []
    for trial in trials:
        answers = {
            name: pd.concat(
                prediction_rows(trial.examples, each, np.ones(len(each)), context.data.class_names)
                for each in predicted.T
            )
            for name, predicted in trial.outputs.items()
            if name != "scale"
        }
        for name, own in answers.items():
            row = {"variant": name, "protocol": trial.protocol.name, "images": len(trial.examples)}
            row["accuracy"] = is_correct(own).mean()
            rows.append(row | paired_difference(own, answers[WHOLE]))
    table = pd.DataFrame(rows)
    write_csv(table, context.folder / "parts.csv")

    change = table.apply(with_interval, axis=1).where(table["variant"] != WHOLE, "")
    shown = table[["protocol", "variant", "images"]].assign(
        accuracy=table["accuracy"].map(percent), points=change
    )
    return Finding(
        "Accuracy without each part",
        "Over all scales of the same random images, with paired 95% intervals and no retraining.",
        table=shown,
    )


def classifiers(context: Context) -> list[Classifier]:
    """They give each variant's answer under its name, and the whole model's `scale`."""
    own, has_columns = context.own.model, not second_look_of(context.own.model)
    models: dict[tuple[str, ...], keras.Model]
    if has_columns:
        models = {(name,): model for name, model in variants(own).items()}
    else:
        models = {LOOKS: each_look(own)}
    for baseline in context.models[1:]:
        models[f"baseline: {baseline.name}",] = baseline.model
        if has_columns and not auxiliaries(baseline.model):
            models[f"baseline: {baseline.name}, in the same columns",] = _in_columns(
                baseline.model, own.get_layer("columns")
            )
    return [_by_name(from_run(context.own.run, model), names) for names, model in models.items()]


def _by_name(classifier: Classifier, names: Sequence[str]) -> Classifier:
    def forward(images: np.ndarray) -> Outputs:
        outputs = classifier.forward(images)
        answers = outputs["probabilities"].argmax(-1).reshape(len(images), -1).T
        scale = {"scale": outputs["scale"]} if WHOLE in names else {}
        return dict(zip(names, answers, strict=True)) | scale

    return replace(classifier, forward=forward)


def variants(model: keras.Model) -> dict[str, keras.Model]:
    """Models that share the weights of one with `ZoomColumns`. The first is itself."""
    placements, logits = model.get_layer("scout").output, model.get_layer("logits")
    columns, looks, originals = model.get_layer("columns"), model.input, {}
    if first_look := first_look_of(model):
        looks, frames = first_look.output
        originals = {"originals": model.input, "frames": frames}
    single = ZoomColumns(
        columns.classifier, [min(max(1.0, min(columns.zooms)), max(columns.zooms))]
    )
    windows = {
        "one column": placements,
        "one column, no position": placements * np.array([1, 0, 0], np.float32),
        "one column, no scout": None,
    }
    return {WHOLE: model} | {
        name: keras.Model(model.input, logits(single(looks, window, **originals)))
        for name, window in windows.items()
    }


def each_look(model: keras.Model) -> keras.Model:
    """The probabilities (batch, `LOOKS`, classes) of one with a `SecondLook`, at its own cost."""
    first_look, own = first_look_of(model), second_look_of(model)
    assert first_look
    assert own
    layer = _KeepingFirstLook(own.trunk, own.pooling, own.scout, **own.options, name="looks")
    mean, *_, first = layer(*first_look.output, model.input)
    layer.usual_side.assign(own.usual_side)
    later = model.layers[model.layers.index(own) + 1 :]
    looks = [through(later, each) for each in (mean, first, first + (mean - first) / own.share)]
    return keras.Model(model.input, keras.ops.stack(looks, axis=1))


class _KeepingFirstLook(SecondLook):
    """Its last output is the first look's features."""

    def scouted(self, tokens: Tensor) -> list[Tensor]:
        outputs = super().scouted(tokens)
        return [*outputs, outputs[0]]

    def compute_output_spec(self, looks: Tensor, *args: Any, **kwargs: Any) -> list[Tensor]:
        specs = super().compute_output_spec(looks)
        return [*specs, keras.KerasTensor(specs[0].shape, specs[0].dtype)]


def _in_columns(model: keras.Model, like: ZoomColumns) -> keras.Model:
    """Averaging several looks helps any model, so a fair rival gets them too."""
    images = keras.Input(model.input_shape[1:])
    return keras.Model(images, ZoomColumns(logits_of(model), like.zooms, like.flip)(images))
