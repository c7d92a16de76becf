"""What `evaluate` can be asked. Importing this does not import TensorFlow."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, Positional, arg

from app.inference.settings import ForeignSettings
from app.recipes.rules import AT_LEAST_1, NOT_NEGATIVE, Checked, within
from pipelines.settings import ReadingSettings
from pipelines.views.protocols import ProtocolName
from scaleproof.errors import UserError


@dataclass(frozen=True)
class EvaluationSettings(Checked, ReadingSettings):
    """Score runs, exports, .keras and .onnx files or SavedModels by scale, on the same images."""

    models: Annotated[Positional[tuple[Path, ...]], arg(metavar="MODEL [MODEL ...]")]
    """The first is the baseline."""
    data: str | None = None
    """A folder of class folders, a CSV of paths and labels, boxes as COCO, YOLO, Pascal VOC or a
    CSV, an .npz file, a folder of IDX files, or tfds:NAME.
    The default is the first run's data, or else the sample of Fashion-MNIST."""
    protocol: tuple[ProtocolName, ...] = ()
    """Sets of scaled images to score. The default is the first run's, or else `train`'s."""
    by: Annotated[tuple[str, ...], arg(metavar="COLUMN [COLUMN ...]")] = ()
    """Also give accuracy against object_pixels, image_pixels or columns of your table.
    The default is the first run's."""
    out: Path | None = None
    """Folder for the tables and the report. The default is a new one under runs/."""
    min_probability: Annotated[float | None, within(0, 1), arg(metavar="P")] = None
    """On whole photos, count objects from this probability up. The default is each model's own."""
    vote: bool = False
    """Also score the mean of the models' probabilities."""
    second_look: FlagCreatePairsOff[bool] = False
    """Also score each run of `plain` or `jitter` as `export --second-look` would write it."""
    per_class: Annotated[int | None, AT_LEAST_1] = None
    """Score a random sample of this many images a class. The SFCNN paper draws 100."""
    seed: Annotated[int, NOT_NEGATIVE] = 0
    """Seed for that sample."""
    class_names: tuple[str, ...] | None = None
    """Names for numbered labels, in order from label 0."""
    skip_unreadable: bool = False
    """List broken images and go on without them."""
    assume_unseen: FlagCreatePairsOff[bool] = False
    """Score a copy of an earlier release's model, which does not record its training images."""
    cluster: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """Run the models on this Ray cluster."""
    foreign: ForeignSettings = field(default_factory=ForeignSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.models:
            raise UserError(
                "Name a run, an export, a .keras or .onnx file or a SavedModel to score."
            )
        for path in self.models:
            if not path.exists():
                raise UserError(
                    f"{path} does not exist. Give a run, an export or a model's file or folder."
                )
        if self.vote and len(self.models) < 2:
            raise UserError("--vote needs two models or more.")
        if self.vote and self.second_look:
            raise UserError("For --vote among second looks, export each with --second-look first.")
