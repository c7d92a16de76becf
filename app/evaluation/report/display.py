"""The results as tables for the terminal."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from app.evaluation.metrics.breakdown import shown_values, title_of
from app.evaluation.report.photo_display import photos_for_display
from app.evaluation.results import Results
from app.reporting.tables import ALL, formatted, percent, points, scale_label, with_interval
from pipelines.views.protocols import CONTROL


def for_display(results: Results) -> dict[str, pd.DataFrame]:
    """The tables that `evaluate` prints, by title."""
    shown = photos_for_display(results.photos) if results.photos else {}
    if results.other_classes is not None:
        shown["Other classes"] = other_classes_for_display(results.other_classes)
    if results.predictions.empty:
        return shown
    shown |= {"Accuracy by scale": scales_for_display(results.scales)} | by_for_display(results.by)
    shown |= baselines_for_display(results.baselines)
    baseline, *others = results.models
    if others:
        shown |= {
            f"Accuracy against {baseline}": differences_for_display(_main(results.differences)),
            f"Hit rates against {baseline}": hit_rates_for_display(_main(results.hit_rates)),
            "Error and cost": summary_for_display(_main(results.summary)),
        }
    return shown


def other_classes_for_display(table: pd.DataFrame) -> pd.DataFrame:
    shown = table.assign(
        images=table["images"].map("{:,}".format), unknown=table["unknown"].map(percent)
    )
    return shown.rename(columns={"taken_for": "most taken for"})


def main_protocols(scored: pd.Series) -> list[str]:
    """Those that get tables of their own. The control and `unscaled` only add to another's."""
    names = scored.unique().tolist()
    asides = ("unscaled", CONTROL) if "scenes" in names else ("unscaled",)
    return [name for name in names if name not in asides] or names


def _main(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["protocol"].isin(main_protocols(table["protocol"]))]


def scales_for_display(scales: pd.DataFrame) -> pd.DataFrame:
    """The table of `scales.csv` in percent, with the control as a column beside `scenes`."""
    protocol, keys = scales["protocol"], scales.filter(["model", "protocol", "scale"]).columns
    is_shown = (protocol != "unscaled") | (scales["scale"] != ALL)
    rows = scales[is_shown & protocol.isin([*main_protocols(protocol), "unscaled"])]
    control = scales[protocol == CONTROL].assign(protocol="scenes")
    painted = rows[keys].merge(control, how="left")["accuracy"].set_axis(rows.index)
    table = rows[keys].assign(
        scale=rows["scale"].map(scale_label),
        **_accuracy_for_display(rows),
        precision=rows["precision"].map(percent),
        recall=rows["recall"].map(percent),
    )
    if painted.notna().any():
        count = control["images"].min()
        is_sample = count < rows["images"][rows["protocol"] == "scenes"].min()
        title = f"painted out (sample of {count:,})" if is_sample else "painted out"
        table[title] = painted.map(percent).mask(painted.isna(), "")
    return table


def by_for_display(by: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A table for each column in `by.csv`, by title."""
    tables = {}
    for column, every in by.groupby("column", sort=False):
        values, count = shown_values(every), every["value"].nunique()
        rows = every[every["value"].isin(values)]
        cut = f": the {len(values)} weakest of {count:,}" if len(values) < count else ""
        table = rows.filter(["model", "value"]).assign(**_accuracy_for_display(rows))
        tables[f"Accuracy by {title_of(column)}{cut}"] = table.rename(columns={"value": column})
    return tables


def stored_by_for_display(folder: Path) -> dict[str, pd.DataFrame]:
    """The same from a run's `by.csv`, if it has one that can be read."""
    with suppress(OSError, ValueError, KeyError):
        texts = {"column": str, "value": str}
        return by_for_display(pd.read_csv(folder / "by.csv", dtype=texts, keep_default_na=False))
    return {}


def baselines_for_display(baselines: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """The table of `baselines.csv`, if there is one, by its title."""
    if baselines is None:
        return {}
    lead = baselines.apply(with_interval, axis=1).where(baselines["difference"].notna(), "")
    table = baselines[["classifier"]].assign(**_accuracy_for_display(baselines))
    return {"Simple baselines, unscaled": table.assign(**{"model's lead": lead})}


def stored_baselines_for_display(folder: Path) -> dict[str, pd.DataFrame]:
    with suppress(OSError, ValueError, KeyError):
        return baselines_for_display(pd.read_csv(folder / "baselines.csv"))
    return {}


def _accuracy_for_display(rows: pd.DataFrame) -> dict[str, pd.Series]:
    low, high = rows["accuracy_low"].map(percent), rows["accuracy_high"].map(percent)
    return {
        "images": rows["images"].map("{:,}".format),
        "accuracy": rows["accuracy"].map(percent),
        "95% interval": low + " to " + high,
    }


def differences_for_display(differences: pd.DataFrame) -> pd.DataFrame:
    """The table of `differences.csv`, in percentage points."""
    low, high = (differences[f"difference_{end}"].map(points) for end in ("low", "high"))
    return differences.filter(["model", "protocol"]).assign(
        scale=differences["scale"].map(scale_label),
        points=differences["difference"].map(points),
        **{"paired 95% interval": low + " to " + high},
    )


def gains_for_display(scales: pd.DataFrame, gains: pd.DataFrame | None) -> pd.DataFrame:
    """Each model's accuracy by scale under one protocol, beside `comparison.gains` if given."""
    table = scales.pivot_table("accuracy", "scale", "model", sort=False).map(percent)
    table = table.rename(index=scale_label).reset_index()
    return table if gains is None else table.merge(differences_for_display(gains))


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
