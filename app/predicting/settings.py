"""What `predict` can be asked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, Positional, arg

from app.recipes.rules import AT_LEAST_1, Checked, within
from scaleproof.errors import UserError

_OTHER_FORMATS = (".parquet", ".xlsx", ".xls", ".tsv", ".jsonl", ".ndjson", ".gz", ".zip")


@dataclass(frozen=True)
class PredictionSettings(Checked):
    """Classify images and videos, and print CSV with the columns path, label and probability."""

    model: Annotated[Positional[Path], arg(metavar="MODEL")]
    """An export's folder (its latest version), one version, its model.onnx, or a run."""
    paths: Annotated[Positional[tuple[Path, ...]], arg(metavar="PATH [PATH ...]")] = ()
    """Image and video files, and folders to search for them."""
    out: Annotated[Path | None, arg(metavar="FILE")] = None
    """Write the rows to this .csv or .json file. The same command then goes on after a kill, and
    adds the rows of new files."""
    every: Annotated[float, arg(metavar="SECONDS")] = 1.0
    """The time between a video's frames. A frame's path is clip.mp4#t=12."""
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
    cluster: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """Decode and classify on this Ray cluster, whose machines see the files at the same paths."""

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
        suffix = self.out.suffix.lower() if self.out else ""
        if suffix in _OTHER_FORMATS or (self.json and suffix == ".csv"):
            kinds = "JSON, so end it in .json" if self.json else "CSV or JSON: use .csv or .json"
            raise UserError(f"--out {self.out} would hold {kinds}.")

    @property
    def is_json(self) -> bool:
        return self.json or bool(self.out and self.out.suffix.lower() == ".json")
