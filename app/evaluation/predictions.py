"""The predictions table. Every metric, interval and plot is a grouping of it.

A row is one answer: `model`, `protocol`, `scale`, the example's `source`, its `true_class`, the
`predicted_class` and that one's `probability`. Both classes are categories in the data's order.
Where images are related, `group` names each one's family. A model with a scout adds its `scale` and
`box` as `SCOUT_COLUMNS`. One that can say `unknown` adds `is_known`. The examples' own `columns`
follow.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from app.reporting.tables import ALL

CLASS_COLUMNS = ("true_class", "predicted_class")
SCOUT_COLUMNS = ("scout_scale", "scout_left", "scout_top", "scout_right", "scout_bottom")
IS_KNOWN = "is_known"
OWN_COLUMNS = (
    *("model", "protocol", "scale", "source", *CLASS_COLUMNS, "probability", "group"),
    *(*SCOUT_COLUMNS, IS_KNOWN),
)


def prediction_rows(
    examples: pd.DataFrame,
    predicted: np.ndarray,
    probability: np.ndarray,
    class_names: Sequence[str],
    **keys: str | int,
) -> pd.DataFrame:
    """An answer for each example. The keys are the `model`, `protocol` and `scale` of them all."""
    classes = pd.CategoricalDtype(class_names)
    columns = {
        "source": examples["source"].to_numpy(),
        "true_class": pd.Categorical.from_codes(examples["label"], dtype=classes),
        "predicted_class": pd.Categorical.from_codes(predicted, dtype=classes),
        "probability": probability,
    }
    if (names := family_names(examples)) is not None:
        columns["group"] = names
    return pd.DataFrame(keys | columns)


def family_names(examples: pd.DataFrame) -> np.ndarray | None:
    """Each example's `group`, or None if no two are related."""
    if not ("family" in examples and examples["family"].duplicated().any()):
        return None
    names = examples["group"].mask(examples["group"] == "", examples["source"])
    return names.groupby(examples["family"]).transform("first").to_numpy()


def without_unused_classes(predictions: pd.DataFrame, kept: Sequence[str]) -> pd.DataFrame:
    """Of a model's classes outside the data's, only those that it answered stay as categories."""
    answered = predictions["predicted_class"].cat.remove_unused_categories().cat.categories
    names = list(dict.fromkeys([*kept, *answered]))
    return predictions.assign(
        **{column: predictions[column].cat.set_categories(names) for column in CLASS_COLUMNS}
    )


def read_predictions(folder: Path, class_names: Sequence[str] = ()) -> pd.DataFrame:
    """A stored table, so that no model has to run again. A run's is named for its folder."""
    table = pd.read_csv(folder / "predictions.csv", dtype=str, keep_default_na=False)
    table = table.assign(
        **table.filter(["scale", "probability", *SCOUT_COLUMNS]).apply(pd.to_numeric)
    )
    if IS_KNOWN in table:
        table[IS_KNOWN] = table[IS_KNOWN].map({"True": True, "False": False})
    table = with_classes(table, class_names)
    return table if "model" in table else table.assign(model=folder.name)


def with_classes(table: pd.DataFrame, class_names: Sequence[str] = ()) -> pd.DataFrame:
    """With both classes as these categories, or as those that occur."""
    names = class_names or np.unique(table[list(CLASS_COLUMNS)].astype(object))
    return table.astype(dict.fromkeys(CLASS_COLUMNS, pd.CategoricalDtype(names)))


def class_names_of(predictions: pd.DataFrame) -> list[str]:
    return predictions["true_class"].cat.categories.tolist()


def labels_of(predictions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the true classes, and of the predicted ones."""
    true, predicted = (predictions[name].cat.codes.to_numpy(np.int64) for name in CLASS_COLUMNS)
    return true, predicted


def is_correct(predictions: pd.DataFrame) -> pd.Series:
    return pd.Series(np.equal(*labels_of(predictions)), predictions.index)


def by_model(predictions: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """Each model's rows under each protocol, with those two as the start of a table's row."""
    for (model, protocol), rows in predictions.groupby(["model", "protocol"], sort=False):
        yield {"model": model, "protocol": protocol}, rows


def by_scale(predictions: pd.DataFrame) -> dict[int | str, pd.DataFrame]:
    """The rows of each scale, and then all of them."""
    return dict(iter(predictions.groupby("scale", sort=False))) | {ALL: predictions}


def by_model_and_scale(predictions: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    for keys, own in by_model(predictions):
        yield from ((keys | {"scale": scale}, rows) for scale, rows in by_scale(own).items())


def least_scaled(predictions: pd.DataFrame) -> pd.DataFrame:
    """The rows of the scale that is nearest to the images' own."""
    scales = predictions["scale"]
    return predictions[scales == min(scales.unique(), key=lambda scale: abs(scale - 100))]
