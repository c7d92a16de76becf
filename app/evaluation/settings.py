"""What `evaluate` can be asked. Importing this does not import TensorFlow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from app.recipes.pixels import PixelScaling
from pipelines.errors import UserError
from pipelines.protocols import ProtocolName
from pipelines.settings import Fit


@dataclass(frozen=True)
class ForeignSettings(PixelScaling):
    """How to feed and read models that were not trained here."""

    class_order: Annotated[tuple[str, ...] | None, arg(metavar="NAME [NAME ...]")] = None
    """The class of each of the model's outputs, or a text file with one a line. The default is
    the order of numbered labels, and alphabetical for class folders."""
    outputs: Literal["auto", "probabilities", "logits"] = "auto"
    """What the model returns."""
    image_size: int | None = None
    """Side of the input, for a model that takes any size."""
    fit: Fit = "crop"
    """How an image of another shape meets the input: crop its centre, or pad with black."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size is not None and not 1 <= self.image_size <= 4096:
            raise UserError(f"--image-size must be from 1 to 4096, not {self.image_size}.")


@dataclass(frozen=True)
class EvaluationSettings:
    """Score runs, exports, .keras files or SavedModels by scale, on the same images."""

    models: Annotated[Positional[tuple[Path, ...]], arg(metavar="MODEL [MODEL ...]")]
    """The first is the baseline."""
    data: str | None = None
    """tfds:NAME, an .npz file, a folder of IDX files, a folder of class folders, or a CSV of paths
    and labels. The default is the first run's data, or else the sample of Fashion-MNIST."""
    protocol: tuple[ProtocolName, ...] = ()
    """Sets of scaled images to score. The default is the first run's, or else seven-scales."""
    out: Path | None = None
    """Folder for the tables and the report. The default is a new one under runs/."""
    vote: bool = False
    """Also score the mean of the models' probabilities."""
    per_class: int | None = None
    """Score a random sample of this many images a class. The SFCNN paper draws 100."""
    seed: int = 0
    """Seed for that sample."""
    class_names: tuple[str, ...] | None = None
    """Names for numbered labels, in order from label 0."""
    skip_unreadable: bool = False
    """List broken images and go on without them."""
    foreign: ForeignSettings = ForeignSettings()

    def __post_init__(self) -> None:
        if not self.models:
            raise UserError("Name a run, an export, a .keras file or a SavedModel to score.")
        for path in self.models:
            if not path.exists():
                raise UserError(
                    f"{path} does not exist. Give a run, an export, a .keras file or a SavedModel."
                )
        if self.vote and len(self.models) < 2:
            raise UserError("--vote needs two models or more.")
        if self.per_class is not None and self.per_class < 1:
            raise UserError(f"--per-class must be at least 1, not {self.per_class}.")
        if self.seed < 0:
            raise UserError(f"--seed must be 0 or more, not {self.seed}.")
