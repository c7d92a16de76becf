"""From a trained model to its rows of results, on any back end."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from app.layers.convolution import Tensor
from app.layers.papers.pooled_columns import PooledClassifier
from benchmarks.one_size.data import Scaled
from benchmarks.one_size.entries import Entry
from benchmarks.one_size.views import viewed

_BATCH = 250


def predictions(
    model: keras.Model, images: Tensor, every_column: bool = False
) -> dict[str, Tensor]:
    """The predicted classes, by the way of pooling. `model` is the model's own answer.

    The others come from the same weights: the `middle-column` alone and, with `every_column`, their
    `max` and `mean`, and the gate with more or fewer columns read.
    """
    seen = model.look(images)
    logits = {"model": seen["logits"]}
    if isinstance(model, PooledClassifier):
        scales = model.locator.scales if every_column else [1.0]
        each = model.column_logits(images, seen, scales)
        logits["middle-column"] = each[:, len(scales) // 2]
        if every_column:
            logits |= {"max": ops.max(each, 1), "mean": ops.mean(each, 1)}
            ranks = ops.argsort(ops.argsort(-seen["gate_logits"]))
            for count in (1, 5, len(scales)):
                weights = ops.softmax(ops.where(ranks < count, seen["gate_logits"], -np.inf))
                logits[f"read-{count}"] = ops.sum(each * weights[..., None], 1)
    return {name: ops.argmax(each, 1) for name, each in logits.items()}


def fitted(held_out: list[Scaled], model: keras.Model, side: int) -> list[Scaled]:
    """Resized to the model's input. Only a `PooledClassifier` reads the original pixels."""
    if isinstance(model, PooledClassifier):
        return held_out
    return [each._replace(images=viewed(each.images, side)) for each in held_out]


def scored(
    predict: Callable[[np.ndarray], Mapping[str, Any]],
    held_out: Sequence[Scaled],
    entry: Entry,
    **facts: Any,
) -> pd.DataFrame:
    """A row for each protocol, size and way of pooling."""
    facts = {"benchmark": entry.benchmark, "design": entry.design, "flags": entry.flags} | facts
    rows = []
    for protocol, scale, images, labels in held_out:
        parts = [predict(images[at : at + _BATCH]) for at in range(0, len(images), _BATCH)]
        for pooling in parts[0]:
            right = np.concatenate([part[pooling] for part in parts]) == labels
            keys = {"pooling": pooling, "protocol": protocol, "scale": scale}
            rows.append(facts | keys | {"images": len(labels), "right": right.sum()})
    return pd.DataFrame(rows)
