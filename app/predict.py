"""`scaleproof predict`: classify image files and folders."""

import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, Positional, arg

from app.console import command, load_tensorflow, parse
from app.inference.exports import find_version
from pipelines.errors import UserError


@dataclass(frozen=True)
class Flags:
    """Classify images, and print CSV with the columns path, label and probability."""

    model: Annotated[Positional[Path], arg(metavar="MODEL")]
    """An export's folder (its latest version), one version, its model.onnx, or a run."""
    paths: Annotated[Positional[tuple[Path, ...]], arg(metavar="PATH [PATH ...]")]
    """Image files, and folders to search for them."""
    top_k: int = 1
    """Print this many classes for each image, the likeliest first."""
    json: FlagCreatePairsOff[bool] = False
    """Print the rows as a JSON list, with the object's scale and box if the model finds them."""

    def __post_init__(self) -> None:
        if not self.paths:
            raise UserError("Give at least one image file or folder after the model.")
        if self.top_k < 1:
            raise UserError(f"--top-k must be at least 1, not {self.top_k}.")


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof predict")
    is_onnx = flags.model.is_file() and flags.model.suffix.lower() == ".onnx"
    path = flags.model if is_onnx else find_version(flags.model)
    load_tensorflow()
    from app.inference.files import FileClassifier, write_csv, write_json
    from app.inference.onnx_files import load_onnx
    from app.inference.predictor import Predictor

    model = load_onnx(path) if is_onnx else Predictor(path)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid UTF-8.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # On a terminal the rows themselves show the progress, and a bar would overwrite them.
    classifier = FileClassifier(model, flags.top_k, progress=not sys.stdout.isatty())
    write = write_json if flags.json else write_csv
    write(classifier.rows(flags.paths), sys.stdout)
    if classifier.failures:
        raise UserError(f"Could not classify {classifier.failures:,} of the paths, named above.")


if __name__ == "__main__":
    main()
