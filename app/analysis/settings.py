"""What `analyze` can be asked. Importing this does not import TensorFlow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from app.recipes.networks import Sicnn
from app.recipes.rules import NOT_NEGATIVE, Checked, require
from app.runs import Manifest, Run
from scaleproof.errors import UserError


@dataclass(frozen=True)
class AnalysisSettings(Checked):
    """Show what a run's stacks, columns or scout learned, in RUN/analysis/."""

    run: Annotated[Positional[Path], arg(metavar="RUN")]
    """A folder that `train` or `tune` wrote."""
    baseline: Path | None = None
    """A run to show beside it, such as cnn beside sicnn, or jitter beside robust."""
    data: str | None = None
    """Other images, or the run's own if they have moved."""
    class_names: tuple[str, ...] | None = None
    """Names for that data's numbered labels, in order from label 0."""
    skip_unreadable: bool = False
    """List broken images and go on without them."""
    filter: int | None = None
    """Which filter of the columns' last layer to picture, from 0. The default is a random one."""
    seed: Annotated[int, NOT_NEGATIVE] = 0
    """Seed for the choice of images and filters."""

    def __post_init__(self) -> None:
        super().__post_init__()
        own, *others = (run.manifest() for run in self.runs)
        for run in self.runs:
            run.trained_model_path()
        if len(own.class_names) < 2:
            raise UserError(
                f"`analyze` studies how classes are told apart, and {self.run} has only one. "
                "Its report.html pictures the misses and the false alarms."
            )
        for other in others:
            if _inputs(other) != _inputs(own):
                raise UserError(
                    f"{self.baseline} has other classes, or another input size or fit, than "
                    f"{self.run}. Give a --baseline that was trained on the same data."
                )
        if self.filter is not None:
            network = own.recipe.network
            if not (isinstance(network, Sicnn) and network.has_tied_columns):
                raise UserError(f"--filter needs tied columns, which {self.run} does not have.")
            count = network.widths[-1]
            require(0 <= self.filter < count, "filter", self.filter, f"from 0 to {count - 1}")

    @property
    def runs(self) -> list[Run]:
        return [Run.open(folder) for folder in (self.run, self.baseline) if folder is not None]


def _inputs(manifest: Manifest) -> tuple[object, ...]:
    return manifest.class_names, manifest.input_shape, manifest.data.fit
