"""`scaleproof predict`: classify image files and folders, their objects, or given boxes."""

import csv
import io
import json
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from tyro.conf import FlagCreatePairsOff, Positional, arg

from app.console import command, parse
from app.recipes.rules import AT_LEAST_1, Checked, within
from pipelines.cells import as_text
from scaleproof.errors import UserError
from scaleproof.inference.exports import find_version
from scaleproof.tensorflow_setup import load_tensorflow

if TYPE_CHECKING:
    from scaleproof.inference.classifier import Classifier

Row = dict[str, Any]
_DECIMALS = {"probability": 6, "scale": 4, "box": 4}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flags(Checked):
    """Classify images, and print CSV with the columns path, label and probability."""

    model: Annotated[Positional[Path], arg(metavar="MODEL")]
    """An export's folder (its latest version), one version, its model.onnx, or a run."""
    paths: Annotated[Positional[tuple[Path, ...]], arg(metavar="PATH [PATH ...]")] = ()
    """Image files, and folders to search for them."""
    top_k: Annotated[int, AT_LEAST_1] = 1
    """Print this many classes for each image or given box, the likeliest first."""
    json: FlagCreatePairsOff[bool] = False
    """Print the rows as a JSON list, with the object's scale and box if the model finds them."""
    objects: FlagCreatePairsOff[bool] = False
    """Print a row for each object in a photo, with xmin, ymin, xmax and ymax in pixels. It needs a
    model that was trained on boxes."""
    min_probability: Annotated[float | None, within(0, 1), arg(metavar="P")] = None
    """Count objects from this probability up. The default is what validation chose."""
    boxes: Annotated[Path | None, arg(metavar="TABLE")] = None
    """In place of PATH: classify this table's boxes, in its order. Each row needs a path, xmin,
    ymin, xmax and ymax."""
    image_root: Annotated[str | None, arg(metavar="DIR")] = None
    """The folder that the table's paths start from, if not its own or the working folder."""
    path_column: Annotated[str | None, arg(metavar="NAME")] = None
    """The table's column of paths, if it has an unusual heading."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.boxes and self.paths:
            raise UserError(
                "The table of --boxes names the photos, so give no PATH. If they lie in another "
                "folder, give that with --image-root."
            )
        if self.boxes and (self.objects or self.min_probability is not None):
            raise UserError(
                "--boxes classifies every box that you give. Leave out --objects and "
                "--min-probability, which are for objects that the model finds."
            )
        if not self.boxes and (self.image_root or self.path_column):
            raise UserError("--image-root and --path-column describe the table of --boxes.")
        if not (self.boxes or self.paths):
            raise UserError("Give at least one image file or folder after the model.")
        if self.objects and self.top_k > 1:
            raise UserError("--objects gives each object one class. Leave out --top-k.")


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof predict")
    is_onnx = flags.model.is_file() and flags.model.suffix.lower() == ".onnx"
    path = flags.model if is_onnx else find_version(flags.model)
    load_tensorflow()
    from scaleproof.inference.files import CORNERS
    from scaleproof.inference.onnx_files import load_onnx
    from scaleproof.inference.predictor import Predictor

    model = load_onnx(path) if is_onnx else Predictor(path)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid UTF-8.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    failures = []

    def fail(problem: str) -> None:
        failures.append(problem)
        _log.warning("%s", problem)

    rows = _rows(model, flags, fail)
    corners = CORNERS if flags.objects or flags.boxes else ()
    (_print_json if flags.json else _print_csv)(rows, corners)
    if failures:
        what = "photos or boxes" if flags.boxes else "paths"
        raise UserError(f"Could not classify {len(failures):,} of the {what}, named above.")


def _rows(model: "Classifier", flags: Flags, fail: Callable[[str], None]) -> Iterable[Row]:
    from scaleproof.inference.files import classify, find_objects
    from scaleproof.inference.objects import close_up_warning, require_detection

    # On a terminal the rows themselves show the progress, and a bar would overwrite them.
    progress = not sys.stdout.isatty()
    if flags.boxes:
        from pipelines.sources.boxes.given import photo_files, tabled_boxes
        from scaleproof.inference.given_boxes import classify_boxes

        boxes = tabled_boxes(flags.boxes, flags.path_column)
        photos = photo_files(boxes, flags.boxes, flags.image_root)
        return classify_boxes(model, photos, boxes, flags.top_k, fail, progress)
    if flags.objects:
        require_detection(model, "--objects")
        return find_objects(model, flags.paths, fail, progress, flags.min_probability)
    if flags.min_probability is not None:
        require_detection(model, "--min-probability")
    if warning := close_up_warning(model):
        _log.warning("%s", warning)
    return classify(model, flags.paths, flags.top_k, fail, progress, flags.min_probability)


def _print_csv(rows: Iterable[Row], corners: Sequence[str]) -> None:
    writer = csv.DictWriter(
        sys.stdout, ("path", "label", "probability", *corners), lineterminator="\n"
    )
    writer.writeheader()
    for row in rows:
        cells = {"path": as_text(row["path"])}
        if "label" in row:  # A photo without objects has only its path.
            cells |= {"label": as_text(row["label"]), "probability": f"{row['probability']:.6f}"}
            cells |= {name: f"{row[name]:.15g}" for name in corners}
        writer.writerow(cells)


def _print_json(rows: Iterable[Row], corners: Sequence[str]) -> None:
    print("[")
    line = ""  # Held back until it is known whether a comma follows.
    try:
        for row in rows:
            if line:
                print(f"{line},")
            fields: Row = {k: row[k] for k in ("path", "label", "is_known") if k in row}
            fields |= {k: np.round(row[k], n).tolist() for k, n in _DECIMALS.items() if k in row}
            fields |= {k: row[k] for k in corners if k in row}
            line = f"  {json.dumps(fields)}"
    except UserError:  # It comes after the last row.
        print(f"{line}\n]")
        raise
    print(f"{line}\n]")


if __name__ == "__main__":
    main()
