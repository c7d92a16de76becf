"""`scaleproof predict`: classify image files and folders."""

import csv
import io
import json
import logging
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from tyro.conf import FlagCreatePairsOff, Positional, arg

from app.console import command, load_tensorflow, parse
from app.inference.exports import find_version
from app.recipes.rules import AT_LEAST_1, Checked
from pipelines.cells import as_text
from pipelines.errors import UserError

_DECIMALS = {"probability": 6, "scale": 4, "box": 4}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flags(Checked):
    """Classify images, and print CSV with the columns path, label and probability."""

    model: Annotated[Positional[Path], arg(metavar="MODEL")]
    """An export's folder (its latest version), one version, its model.onnx, or a run."""
    paths: Annotated[Positional[tuple[Path, ...]], arg(metavar="PATH [PATH ...]")]
    """Image files, and folders to search for them."""
    top_k: Annotated[int, AT_LEAST_1] = 1
    """Print this many classes for each image, the likeliest first."""
    json: FlagCreatePairsOff[bool] = False
    """Print the rows as a JSON list, with the object's scale and box if the model finds them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.paths:
            raise UserError("Give at least one image file or folder after the model.")


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof predict")
    is_onnx = flags.model.is_file() and flags.model.suffix.lower() == ".onnx"
    path = flags.model if is_onnx else find_version(flags.model)
    load_tensorflow()
    from app.inference.files import classify
    from app.inference.onnx_files import load_onnx
    from app.inference.predictor import Predictor

    model = load_onnx(path) if is_onnx else Predictor(path)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid UTF-8.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    failures = []

    def fail(problem: str) -> None:
        failures.append(problem)
        _log.warning("%s", problem)

    # On a terminal the rows themselves show the progress, and a bar would overwrite them.
    rows = classify(model, flags.paths, flags.top_k, fail, progress=not sys.stdout.isatty())
    (_print_json if flags.json else _print_csv)(rows)
    if failures:
        raise UserError(f"Could not classify {len(failures):,} of the paths, named above.")


def _print_csv(rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("path", "label", "probability"))
    for row in rows:
        writer.writerow((as_text(row["path"]), as_text(row["label"]), f"{row['probability']:.6f}"))


def _print_json(rows: Iterable[dict[str, Any]]) -> None:
    print("[")
    line = ""  # Held back until it is known whether a comma follows.
    try:
        for row in rows:
            if line:
                print(f"{line},")
            fields = {k: row[k] for k in ("path", "label", "is_known") if k in row}
            fields |= {k: np.round(row[k], n).tolist() for k, n in _DECIMALS.items() if k in row}
            line = f"  {json.dumps(fields)}"
    except UserError:  # It comes after the last row.
        print(f"{line}\n]")
        raise
    print(f"{line}\n]")


if __name__ == "__main__":
    main()
