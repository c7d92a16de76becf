"""`baselines.csv`: a model beside its baselines, on the same unscaled images."""

import pandas as pd

from app.evaluation.metrics.intervals import accuracy_row, paired_difference
from app.reporting.tables import percent, points
from scaleproof.wording import counted

OWN_CLASS_MEANS = "nearest class mean on its own features"
"""Without a backbone. Training has shaped those features, so this one is no rival."""


def baseline_table(rows: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """The model's row, and then each baseline's with the model's lead over it.

    `rows` are the model's predictions, and `answers` has a column a baseline, by `source`.
    """
    table = [{"classifier": rows["model"].iloc[0]} | accuracy_row(rows)]
    classes = rows["true_class"].dtype
    for name, own in answers[~answers.index.duplicated()].loc[rows["source"]].items():
        labels = classes.categories.get_indexer(own)  # -1 for a class that the data lacks
        theirs = rows.assign(predicted_class=pd.Categorical.from_codes(labels, dtype=classes))
        lead = paired_difference(rows, theirs)
        is_beaten = lead["difference_low"] > 0
        table.append({"classifier": name} | accuracy_row(theirs) | lead | {"beaten": is_beaten})
    return pd.DataFrame(table)


def unbeaten(table: pd.DataFrame) -> list[str]:
    """A sentence on the best baseline that the model does not clearly beat, if there is one."""
    model, others = table.iloc[0], table[1:]
    rivals = others[others["beaten"].eq(False) & (others["classifier"] != OWN_CLASS_MEANS)]
    if rivals.empty:
        return []
    best = rivals.loc[rivals["accuracy"].idxmax()]
    low, high = best["difference_low"], best["difference_high"]
    lead = f"{points(best['difference'])} points (95% interval {points(low)} to {points(high)})"
    return [
        f"{model['classifier']} does not clearly beat a simple baseline, the {best['classifier']}: "
        f"{percent(model['accuracy'])} against {percent(best['accuracy'])} on "
        f"{counted(model['images'], 'unscaled image')}, {lead}."
    ]
