"""How often a model says `unknown`: for its own classes, and for others."""

from collections.abc import Mapping

import pandas as pd

from app.evaluation.predictions import IS_KNOWN
from pipelines.views.protocols import CONTROL, scale_noun
from scaleproof.inference.labels import UNKNOWN
from scaleproof.wording import counted, some


def cost_sentences(predictions: pd.DataFrame, unscaled: Mapping[str, pd.DataFrame]) -> list[str]:
    """For each model that can say `unknown`, how much of its own classes that costs."""
    sentences = []
    for model, rows in unscaled.items():
        if IS_KNOWN not in rows or rows[IS_KNOWN].isna().any():
            continue
        every = predictions[(predictions["model"] == model) & (predictions["protocol"] != CONTROL)]
        first = every[every["protocol"] == (protocol := every["protocol"].iloc[0])]
        lost, scaled = (1 - each[IS_KNOWN].astype(float) for each in (rows, first))
        sentences.append(
            f"{model if len(unscaled) > 1 else 'The model'} answers unknown for {lost.sum():,.0f} "
            f"of the {counted(len(rows), 'image')} of its classes ({lost.mean():.1%})"
            + f", and for {scaled.mean():.1%} over all {scale_noun(protocol)}s"
            * (first["scale"].nunique() > 1)
            + ". Accuracy counts the likeliest class, known or not."
        )
    return sentences


def rejection_table(answers: pd.DataFrame) -> pd.DataFrame:
    """By model and class: the `images`, the share `unknown`, and the commonest wrong label."""
    is_unknown = answers["label"] == UNKNOWN
    marked = answers.assign(unknown=is_unknown, label=answers["label"].mask(is_unknown))
    table = marked.groupby(["model", "class"], sort=False).agg(
        images=("unknown", "size"),
        unknown=("unknown", "mean"),
        taken_for=("label", lambda given: next(iter(given.mode()), "")),
    )
    return table.reset_index()


def rejection_sentences(table: pd.DataFrame, named: bool) -> list[str]:
    sentences = []
    for model, rows in table.groupby("model", sort=False):
        total, rejected = rows["images"].sum(), round(rows["images"] @ rows["unknown"])
        sentences.append(
            f"{model if named else 'The model'} answers unknown for {rejected:,} of the "
            f"{counted(total, 'image')} of classes that it lacks ({rejected / total:.1%}): "
            f"{some(rows['class'])}. They count in no accuracy."
        )
    return sentences
