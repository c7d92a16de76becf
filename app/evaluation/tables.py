"""Tables as CSV files, and as text for the terminal and the report."""

from pathlib import Path

import pandas as pd

from pipelines.atomic import atomic_file
from pipelines.cells import as_text

MISSING = "n/a"


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write atomically, with no text that a spreadsheet would run."""
    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        cells = frame[column].astype(object)
        texts = (cell for cell in cells.unique() if isinstance(cell, str))
        marked = {cell: as_text(cell) for cell in texts if as_text(cell) != cell}
        if marked:
            safe[column] = cells.mask(cells.isin(marked), cells.map(marked))
    with atomic_file(path) as scratch:
        safe.to_csv(scratch, index=False, float_format="%.9g", errors="backslashreplace")


def formatted(value: float, pattern: str) -> str:
    """`pattern.format(value)`, or `n/a` where there is no value."""
    return MISSING if pd.isna(value) else pattern.format(value)


def percent(value: float) -> str:
    return formatted(value, "{:.1%}")


def points(value: float) -> str:
    """A difference of two fractions, in percentage points."""
    return formatted(100 * value, "{:+z.1f}")


def with_interval(row: pd.Series) -> str:
    """A row's `difference` in points, and its paired interval."""
    low, high = points(row["difference_low"]), points(row["difference_high"])
    return f"{points(row['difference'])} ({low} to {high})"


def scale_label(scale: int | str) -> str:
    return f"{scale}%" if str(scale).isdigit() else str(scale)


def scales_for_display(scales: pd.DataFrame) -> pd.DataFrame:
    """The table of `scales.csv`, in percent."""
    low, high = scales["accuracy_low"].map(percent), scales["accuracy_high"].map(percent)
    return scales.filter(["model", "protocol"]).assign(
        scale=scales["scale"].map(scale_label),
        images=scales["images"].map("{:,}".format),
        accuracy=scales["accuracy"].map(percent),
        **{"95% interval": low + " to " + high},
        precision=scales["precision"].map(percent),
        recall=scales["recall"].map(percent),
    )


def differences_for_display(differences: pd.DataFrame) -> pd.DataFrame:
    """The table of `differences.csv`, in percentage points."""
    low, high = (differences[f"difference_{end}"].map(points) for end in ("low", "high"))
    return differences[["model", "protocol"]].assign(
        scale=differences["scale"].map(scale_label),
        points=differences["difference"].map(points),
        **{"paired 95% interval": low + " to " + high},
    )


def hit_rates_for_display(hit_rates: pd.DataFrame) -> pd.DataFrame:
    """The table of `hit_rates.csv`, with a column a metric and cells such as `5/7`."""
    cells = hit_rates["hits"].astype(str) + "/" + hit_rates["out_of"].astype(str)
    keyed = cells.set_axis(pd.MultiIndex.from_frame(hit_rates[["model", "protocol", "metric"]]))
    return keyed.unstack(sort=False).reset_index()


def summary_for_display(summary: pd.DataFrame) -> pd.DataFrame:
    """The main columns of `summary.csv`."""
    patterns = {
        "error": "{:.2%}",
        "scaled_error": "{:.2%}",
        "performance_drop": "{:.1%}",
        "training_cost": "{:.2f}x",
        "prediction_cost": "{:.2f}x",
    }
    columns = {
        column.replace("_", " "): summary[column].apply(formatted, pattern=pattern)
        for column, pattern in patterns.items()
    }
    return summary[["model", "protocol"]].assign(**columns)
