"""Reading `predictions.csv` back, so that no model has to run again."""

from pathlib import Path

import numpy as np
import pandas as pd


def stored_correct(folder: Path, protocol: str) -> dict[str, np.ndarray]:
    """Whether a run was right about each test image, by scale."""
    rows = pd.read_csv(folder / "predictions.csv", dtype=str, keep_default_na=False)
    rows = rows[rows["protocol"] == protocol]
    correct = rows["true_class"] == rows["predicted_class"]
    return {scale: each.to_numpy() for scale, each in correct.groupby(rows["scale"], sort=False)}
