"""Tables as CSV files, and as text for the terminal and the report."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from pipelines.atomic import atomic_file
from pipelines.cells import as_text

MISSING = "n/a"
ALL = "all"
"""The row that pools every scale."""
_SIGNED = re.compile(r"[+-][0-9]+([.,][0-9]+)?")


def write_csv(frame: pd.DataFrame, path: Path, signed: Collection[str] = ()) -> None:
    """Write atomically, with no text that a spreadsheet would run.

    In the columns that are `signed`, a cell such as -3.5 is a number and stays as it is.
    """
    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        cells = frame[column].astype(object)
        texts = (cell for cell in cells.unique() if isinstance(cell, str))
        if column in signed:
            texts = (cell for cell in texts if not _SIGNED.fullmatch(cell))
        marked = {cell: as_text(cell) for cell in texts if as_text(cell) != cell}
        if marked:
            safe[column] = cells.mask(cells.isin(marked), cells.map(marked))
    safe = safe.rename(columns=lambda name: as_text(str(name)))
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
