"""Rows as CSV or JSON text, a part at a time."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipelines.cells import as_text

Rows = Iterable[dict[str, Any]]
_DECIMALS = {"probability": 6, "scale": 4, "box": 4}


class Csv:
    """A file has the `opening`, images' `text` with a `separator` between, and the `closing`."""

    separator = closing = ""

    def __init__(self, corners: Sequence[str]) -> None:
        self.corners, self.opening = corners, ",".join(("path,label,probability", *corners)) + "\n"

    def text(self, path: str, rows: Rows) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        for row in rows:
            cells = [""] * (2 + len(self.corners))  # A photo without objects has only its path.
            if "label" in row:
                cells = [as_text(row["label"]), f"{row['probability']:.6f}"]
                cells += [f"{row[name]:.15g}" for name in self.corners]
            writer.writerow([as_text(path), *cells])
        return text.getvalue()


class Json:
    opening, separator, closing = "[\n", ",\n", "\n]\n"

    def __init__(self, corners: Sequence[str]) -> None:
        self.corners = corners

    def text(self, path: str, rows: Rows) -> str:
        return self.separator.join(f"  {json.dumps({'path': path} | self._shown(x))}" for x in rows)

    def _shown(self, row: dict[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {k: row[k] for k in ("label", "is_known") if k in row}
        fields |= {k: np.round(row[k], n).tolist() for k, n in _DECIMALS.items() if k in row}
        return fields | {k: row[k] for k in self.corners if k in row}


Format = Csv | Json
