"""The settings of each network. `architecture` names the file in `app/models` that builds it."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field
from tyro.conf import Suppress

from app.recipes.pixels import PixelScaling
from pipelines.errors import UserError

# Far past any useful network, so that a slip of the keyboard does not fill the memory.
_FILTERS, _PYRAMID_KERNEL, _COLUMN_KERNEL = ({"largest": limit} for limit in (1024, 512, 31))


@dataclass(frozen=True)
class LeNet5:
    """The SFCNN paper's baseline."""

    architecture: Suppress[Literal["lenet5"]] = "lenet5"


@dataclass(frozen=True)
class Sfcnn:
    """A pyramid of filter stacks in front of LeNet5."""

    architecture: Suppress[Literal["sfcnn"]] = "sfcnn"
    filters: int = field(default=6, metadata=_FILTERS)
    """Filters in each stack."""
    factors: tuple[int, ...] = (4, 2, 1)
    """Upscaling factor of each stack."""
    kernel_sizes: tuple[int, ...] | None = field(default=None, metadata=_PYRAMID_KERNEL)
    """Kernel size of each stack. The default follows from the factors and the input size."""
    interpolation: Literal["bilinear", "nearest", "bicubic"] = "bilinear"
    """How the stacks' maps are upscaled."""
    gradient: Literal["signed_max", "max", "exact"] = "signed_max"
    """How a gradient passes back through the upscaling."""


@dataclass(frozen=True)
class Sicnn:
    """Columns that share one set of filters. With one column it is the paper's baseline CNN."""

    architecture: Suppress[Literal["sicnn"]] = "sicnn"
    widths: tuple[int, ...] = field(default=(64, 64, 64), metadata=_FILTERS)
    """Filters in each convolution."""
    kernel_size: int = field(default=5, metadata=_COLUMN_KERNEL)
    """Size of the canonical filters."""
    column_sizes: tuple[int, ...] = field(default=(3, 5, 7), metadata=_COLUMN_KERNEL)
    """Filter size of each column."""
    flip: bool = True
    """Give each column a twin with mirrored filters."""
    response_normalization: bool = True
    """Normalise across channels after each pooling."""


@dataclass(frozen=True)
class Convnet:
    """A small residual network, trained from scratch."""

    architecture: Suppress[Literal["convnet"]] = "convnet"
    widths: tuple[int, ...] = field(default=(32, 96, 192), metadata=_FILTERS)
    """Filters in each stage. A stage halves the image."""


@dataclass(frozen=True)
class Pretrained(PixelScaling):
    """A new classifier on a pretrained backbone. A KerasHub preset brings its own pixel range."""

    architecture: Suppress[Literal["pretrained"]] = "pretrained"
    backbone: Suppress[str] = ""
    """A KerasHub preset, or the absolute path of a .keras file."""
    fine_tune: float = 0.25
    """Share of the backbone's layers that train, counted from its output. 0 freezes them all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.fine_tune <= 1:
            raise UserError(f"--fine-tune must lie between 0 and 1, not {self.fine_tune}.")

    @property
    def is_file(self) -> bool:
        return self.backbone.endswith(".keras") and "://" not in self.backbone


Network = Annotated[
    LeNet5 | Sfcnn | Sicnn | Convnet | Pretrained, Field(discriminator="architecture")
]
