"""Ablation of `robust`: the same weights, with one part after another left out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from keras import ops

from app.analysis.context import Context, Finding
from app.analysis.trials import Trial
from app.evaluation.metrics.intervals import paired_difference
from app.evaluation.predictions import is_correct, prediction_rows
from app.inference.trained import Method, from_run
from app.layers.convolution import Tensor
from app.layers.image_classifier import Outputs
from app.layers.looks.locator import Locator, Look, one_box
from app.layers.looks.windows import around
from app.models import ImageClassifier
from app.reporting.tables import percent, with_interval, write_csv
from scaleproof.inference.classifier import Classifier

WHOLE = "whole model"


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
    own = context.own.model
    ways: list[tuple[ImageClassifier, Method]] = [(own, _answers)]
    for baseline in context.models[1:]:
        name = f"baseline: {baseline.name}"
        ways.append((baseline.model, answer_as(name)))
        # Averaging several looks helps any model, so the baseline gets them too.
        if not (own.looks_twice or baseline.model.locator):
            columns = {"locator": _WholeImage(), "closer_look": own.closer_look, "closer_share": 1}
            ways.append(
                (baseline.model.replace(**columns), answer_as(f"{name}, in the same columns"))
            )
    return [from_run(context.own.run, *way) for way in ways]


def variant_logits(model: ImageClassifier, images: Tensor, seen: Outputs) -> Outputs:
    """By name, beginning with the whole model's. `seen` is `model.look(images)`."""
    if model.looks_twice:
        always = model.replace(skipping=None).look(images) if model.skipping else seen
        each = always["look_logits"]
        first, closer = each[:, 0], ops.mean(each[:, 1:], axis=1)
        return {WHOLE: seen["logits"], "first look alone": first, "second look alone": closer}
    assert model.closer_look
    zooms, boxes = model.closer_look.zooms, seen["boxes"]
    zoom = np.clip(1, min(zooms), max(zooms))
    # With a shift it would make a seed variable, which a trace cannot.
    middle = model.closer_look.replace(zooms=[zoom], mirrored=None, shift=None)
    single, centre = model.replace(closer_look=middle), ops.ones_like(boxes[..., :2]) / 2
    variants = {
        "one column": boxes,
        "one column, no position": around(centre, boxes[..., 2:] - boxes[..., :2]),
        "one column, no scout": around(centre, 1.0),
    }
    return {WHOLE: seen["logits"]} | {
        name: single.look(images, boxes=each)["logits"] for name, each in variants.items()
    }


def _answers(model: ImageClassifier, images: Tensor) -> Outputs:
    logits = variant_logits(model, images, seen := model.look(images))
    return {name: ops.argmax(each, 1) for name, each in logits.items()} | {"scale": seen["scale"]}


def answer_as(name: str) -> Method:
    return lambda model, images: {name: ops.argmax(model.look(images)["logits"], axis=1)}


class _WholeImage(Locator):
    def locate(self, look: Look, training: bool = False) -> Outputs:
        assert look.pixels is not None
        return one_box(ops.zeros_like(look.pixels[:, 0, 0, :1]) + ops.array([0.0, 0.0, 1.0, 1.0]))
