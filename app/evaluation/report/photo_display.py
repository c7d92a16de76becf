"""The scores on whole photos as tables of text, for the terminal and the report."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from app.evaluation.metrics.breakdown import MOST_SHOWN, title_of
from app.evaluation.metrics.detection import SMALL
from app.evaluation.photo_results import PhotoResults
from app.reporting.tables import formatted

_PERCENT, _DECIMAL = "{:.1%}", "{:.3f}"


def photos_for_display(results: PhotoResults) -> dict[str, pd.DataFrame]:
    """The tables that the terminal shows, by title."""
    return _tables(results.objects, results.objects_by if results.breakdowns else None)


def stored_photos_for_display(folder: Path) -> dict[str, pd.DataFrame]:
    """The same from a run's files, if it has them and they can be read."""
    with suppress(OSError, ValueError, KeyError):
        by, texts = folder / "objects_by.csv", {"column": str, "value": str}
        return _tables(
            pd.read_csv(folder / "objects.csv"),
            pd.read_csv(by, dtype=texts, keep_default_na=False) if by.is_file() else None,
        )
    return {}


def _tables(scores: pd.DataFrame, by: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    totals = scores.drop_duplicates("model") if "model" in scores else scores[:1]
    columns = _scores(totals) if totals["threshold"].notna().any() else {}
    columns["label right"] = _cells(totals, "label_accuracy", _PERCENT)
    tables = {"Whole photos": totals.filter(["model", "photos"]).assign(**columns)}
    for column, rows in () if by is None else by.groupby("column", sort=False):
        tables[f"Objects found by {title_of(column)}"] = recall_for_display(rows)
    return tables


def recall_for_display(rows: pd.DataFrame) -> pd.DataFrame:
    """One column's rows of `objects_by.csv`: every value, or those that are most surely weak."""
    highs = rows.groupby("value", sort=False)["recall_high"].min()
    rows = rows[rows["value"].isin(highs.nsmallest(MOST_SHOWN).index)]
    rows = rows.iloc[highs.index.get_indexer(rows["value"]).argsort(kind="stable")]
    is_compared = "model" in rows and rows["model"].nunique() > 1
    table = rows[["model"] * is_compared + ["value"]].assign(
        objects=_cells(rows, "objects", "{:,}"),
        found=_cells(rows, "recall", _PERCENT),
        **{"95% interval": _interval(rows, "recall", _PERCENT)},
    )
    cut = f" (the {MOST_SHOWN} weakest)" if len(highs) > MOST_SHOWN else ""
    return table.rename(columns={"value": rows["column"].iloc[0] + cut})


def classes_for_display(scores: pd.DataFrame) -> pd.DataFrame:
    """One model's rows of `objects.csv`. A single class would only repeat the total."""
    rows = scores if len(scores) > 2 else scores[:1]
    columns = _scores(rows)
    columns["found"] += " (" + _interval(rows, "recall", "{:.0%}") + ")"
    columns["found"] = columns["found"].mask(rows["objects"] == 0, "n/a")
    return rows[["class"]].assign(**columns)


def thresholds_for_display(rows: pd.DataFrame, used: float | None) -> pd.DataFrame:
    marks = (rows["threshold"] == used).map({True: " (used above)", False: ""})
    return pd.DataFrame(
        {
            "threshold": _cells(rows, "threshold", "{:.3g}") + marks,
            "found": _cells(rows, "recall", _PERCENT),
            "false alarms a photo": _cells(rows, "false_alarms_per_photo", _DECIMAL),
        }
    )


def _scores(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {
        "objects": _cells(rows, "objects", "{:,}"),
        "found": _cells(rows, "recall", _PERCENT),
        "false alarms": _cells(rows, "false_alarms", "{:,.0f}"),
        "AP50": _cells(rows, "ap50", _DECIMAL),
        f"AP50 under {SMALL} px": _cells(rows, "ap50_small", _DECIMAL),
        "AP50:95": _cells(rows, "ap50_95", _DECIMAL),
    }


def _cells(rows: pd.DataFrame, column: str, pattern: str) -> pd.Series:
    return rows[column].apply(formatted, pattern=pattern)


def _interval(rows: pd.DataFrame, column: str, pattern: str) -> pd.Series:
    return _cells(rows, f"{column}_low", pattern) + " to " + _cells(rows, f"{column}_high", pattern)
