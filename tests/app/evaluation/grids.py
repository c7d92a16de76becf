"""Predictions tables from arrays of (scales, images)."""

import numpy as np
import pandas as pd

from app.evaluation.predictions import prediction_rows

SCALES = (150, 140, 120, 100, 80, 60, 50)


def answers_of(labels, predicted, probability=None, classes=8, scales=SCALES, model="m"):
    examples = pd.DataFrame({"source": np.arange(len(labels)).astype(str), "label": labels})
    predicted, names = np.array(predicted, int), [f"c{number}" for number in range(classes)]
    probability = np.full(predicted.shape, 0.5) if probability is None else probability
    rows = (
        prediction_rows(examples, *answers, names, model=model, protocol="p", scale=scale)
        for scale, *answers in zip(scales, predicted, probability, strict=False)
    )
    return pd.concat(rows, ignore_index=True)


def marked(correct):
    return answers_of(np.ones(correct.shape[1], int), correct, scales=range(len(correct)))
