"""The examples' sizes and the user's own columns, as the predictions table carries them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from app.evaluation.predictions import OWN_COLUMNS, SCOUT_COLUMNS
from pipelines.settings import DataSettings
from pipelines.sources import Source
from pipelines.views.scenes import longer_sides
from scaleproof.errors import UserError
from scaleproof.wording import some

OBJECT_PIXELS, IMAGE_PIXELS, WINDOW_PIXELS = "object_pixels", "image_pixels", "window_pixels"


def stored_name(name: str) -> str:
    """A user's `scale` becomes `table_scale`, and their `table_scale` gets a second prefix."""
    bare = name
    while bare.startswith("table_"):
        bare = bare.removeprefix("table_")
    return f"table_{name}" if bare in OWN_COLUMNS else name


def example_columns(source: Source, settings: DataSettings, by: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each example. What would only repeat other columns comes if `by` names it."""
    examples, columns = source.examples, {}
    if source.has_boxes:
        columns[OBJECT_PIXELS] = np.rint(longer_sides(examples)).astype(int)
    if source.native_size is None or IMAGE_PIXELS in by:
        columns[IMAGE_PIXELS] = examples[["height", "width"]].min(axis="columns").to_numpy()
    for name in (name for name in by if name in _names_of("label", source, settings)):
        columns[name] = np.array(source.class_names, object)[examples["label"]]
    for name in (name for name in by if name in _names_of("group", source, settings)):
        if (examples["group"] != "").any():
            columns[name] = examples["group"].to_numpy()
    if "columns" in examples:
        cells = pd.DataFrame([row if isinstance(row, dict) else {} for row in examples["columns"]])
        columns |= {name: pd.Categorical(cells[name].fillna("")) for name in cells}
    return pd.DataFrame({stored_name(name): each for name, each in columns.items()}, examples.index)


def window_pixels(answers: pd.DataFrame, source: Source, without_object: str | None) -> pd.Series:
    """The longer side of each deciding window in its photo. `answers` has the examples' index."""
    corners = answers[list(SCOUT_COLUMNS[1:])].to_numpy().reshape(-1, 2, 2)
    sizes = source.examples.loc[answers.index, ["width", "height"]].to_numpy()
    sides = np.rint((np.ptp(corners, axis=1) * sizes).max(1)).astype(int)
    return pd.Series(sides, answers.index, object).mask(
        (answers["predicted_class"] == without_object).to_numpy(), "no object"
    )


def _names_of(column: str, source: Source, settings: DataSettings) -> list[str]:
    """Of the label or the group: as its flag has it, and as the table's header does."""
    given = getattr(settings, f"{column}_column") or column
    return [given, source.headings.get(column, given)]


def choices(source: Source, settings: DataSettings) -> list[str]:
    """The names that `--by` takes."""
    optional = [
        IMAGE_PIXELS,
        *_names_of("label", source, settings),
        *_names_of("group", source, settings),
    ]
    stored = example_columns(source, settings, optional).columns
    return [name if stored_name(name) == name else name.removeprefix("table_") for name in stored]


def check_by(by: Sequence[str], source: Source, settings: DataSettings) -> None:
    known = choices(source, settings) if by else []
    if unknown := [name for name in by if name not in known]:
        cause = f"{source.title} has no {'boxes' if unknown == [OBJECT_PIXELS] else 'such column'}"
        raise UserError(f"--by {some(unknown)}: {cause}. Choose from {some(known, 50)}.")


def default_size_column(predictions: pd.DataFrame) -> list[str]:
    """The size column reported by default: the objects', or the photos' if they differ twofold."""
    if OBJECT_PIXELS in predictions:
        return [OBJECT_PIXELS]
    if IMAGE_PIXELS not in predictions:
        return []
    sizes = pd.to_numeric(predictions[IMAGE_PIXELS].astype(object), errors="coerce")
    return [IMAGE_PIXELS] if sizes.quantile(0.95) >= 2 * sizes.quantile(0.05) else []
