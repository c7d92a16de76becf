"""The settings of each network. `architecture` names the file in `app/models` that builds it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from tyro.conf import Suppress


@dataclass(frozen=True)
class LeNet5:
    """The SFCNN paper's baseline."""

    architecture: Suppress[Literal["lenet5"]] = "lenet5"


@dataclass(frozen=True)
class Sfcnn:
    """A pyramid of filter stacks in front of LeNet5."""

    architecture: Suppress[Literal["sfcnn"]] = "sfcnn"
    filters: int = 6
    """Filters in each stack."""
    factors: tuple[int, ...] = (4, 2, 1)
    """Upscaling factor of each stack."""
    kernel_sizes: tuple[int, ...] | None = None
    """Kernel size of each stack. The default follows from the factors and the input size."""
    interpolation: Literal["bilinear", "nearest", "bicubic"] = "bilinear"
    """How the stacks' maps are upscaled."""
    gradient: Literal["signed_max", "max", "exact"] = "signed_max"
    """How a gradient passes back through the upscaling."""


@dataclass(frozen=True)
class Sicnn:
    """Columns that share one set of filters. With one column it is the paper's baseline CNN."""

    architecture: Suppress[Literal["sicnn"]] = "sicnn"
    widths: tuple[int, ...] = (64, 64, 64)
    """Filters in each convolution."""
    kernel_size: int = 5
    """Size of the canonical filters."""
    column_sizes: tuple[int, ...] = (3, 5, 7)
    """Filter size of each column."""
    flip: bool = True
    """Give each column a twin with mirrored filters."""
    response_normalization: bool = True
    """Normalise across channels after each pooling."""


Network = Annotated[LeNet5 | Sfcnn | Sicnn, Field(discriminator="architecture")]
