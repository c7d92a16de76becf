"""The tables of the results page, from the CSV files."""

from pathlib import Path

import pandas as pd

from app.reporting.tables import with_interval

_TITLES = {
    "flowers": "Flowers",
    "kth-tips": "KTH-TIPS",
    "road-signs": "Road signs",
    "signs": "GTSDB's signs",
    "mnist": "MNIST, 2,000",
    "cifar10": "CIFAR-10, 2,000",
}
_COLUMNS = {
    "largest class": "Largest class",
    "linear model on small pixels": "Linear, on pixels",
    "nearest class mean on the backbone": "Nearest class mean",
}


def simple_tables(results: Path) -> dict[str, pd.DataFrame]:
    table = pd.read_csv(results / "simple-baselines.csv").set_index(["data", "classifier"])
    names = [name for name in _TITLES if name in table.index]
    return {"simple-baselines": pd.DataFrame(_row(name, table.loc[name]) for name in names)}


def _row(name: str, rows: pd.DataFrame) -> dict[str, object]:
    own, baselines = rows.loc["default"], rows.loc[[*_COLUMNS]]
    accuracy, low, high = 100 * own[["accuracy", "accuracy_low", "accuracy_high"]]
    return {
        "Data": _TITLES[name],
        "Test images": own["images"],
        **{_COLUMNS[key]: f"{100 * each:.1f}" for key, each in baselines["accuracy"].items()},
        "Default": f"{accuracy:.1f} ({low:.1f} to {high:.1f})",
        "Over the best": with_interval(baselines.loc[baselines["accuracy"].idxmax()]),
    }
