"""Pictures of a run's most doubtful labels."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from app.evaluation.report.strips import Picture
from app.runs import Run
from pipelines.cells import as_text
from pipelines.records.prepared import PreparedData
from pipelines.views.protocols import View
from pipelines.views.rendering import originals

_PICTURED = 30


def label_issues_section(folder: Path, data: PreparedData) -> dict[str, Any] | None:
    """The `count` of the rows of `label-issues.csv`, and the first `rows` with their pictures."""
    if not (path := Run(folder).label_issues_path).is_file():
        return None
    table, examples = pd.read_csv(path, dtype=str, keep_default_na=False), data.rows("all")
    places = {_as_written(name): at for at, name in enumerate(examples["source"])}
    names = {_as_written(name): name for name in data.class_names}
    first = table.head(_PICTURED)
    shown = examples.iloc[first["source"].map(places).astype(int)]
    images = originals(
        data.source, shown, np.ones(len(shown), bool), data.shape, data.fit, [View()]
    )
    rows = first.assign(
        source=shown["source"].to_numpy(),
        label=first["label"].map(names),
        suggested=first["suggested"].map(names),
        score=first["score"].astype(float),
        picture=[Picture.of(image) for (image,) in images] if len(shown) else [],
    )
    return {"count": len(table), "rows": rows.to_dict("records")}


def _as_written(text: str) -> str:
    return as_text(text).encode(errors="backslashreplace").decode()
