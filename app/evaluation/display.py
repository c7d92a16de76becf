"""The results as tables for the terminal."""

import pandas as pd

from app.evaluation.results import Results
from app.reporting.tables import formatted, percent, points, scale_label


def for_display(results: Results) -> dict[str, pd.DataFrame]:
    """The tables that `evaluate` prints, by title."""
    shown = {"Accuracy by scale": scales_for_display(results.scales)}
    baseline, *others = results.models
    if others:
        shown |= {
            f"Accuracy against {baseline}": differences_for_display(results.differences),
            f"Hit rates against {baseline}": hit_rates_for_display(results.hit_rates),
            "Error and cost": summary_for_display(results.summary),
        }
    return shown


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
