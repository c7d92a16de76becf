"""The settings of each network. `architecture` names the file in `app/models` that builds it."""

from dataclasses import Field as DataclassField
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field
from tyro.conf import Suppress

from app.recipes.pixels import PixelScaling
from app.recipes.rules import SHARE, Checked, Rule, require, within
from scaleproof.errors import UserError

# Far past any useful network, so that a typo does not exhaust the memory.
_FILTERS, _UNITS, _PYRAMID_KERNEL, _COLUMN_KERNEL = (
    {"largest": limit} for limit in (1024, 4096, 512, 31)
)
_MOST_COLUMNS = 16


@dataclass(frozen=True)
class LeNet5:
    """The SFCNN paper's baseline."""

    architecture: Suppress[Literal["lenet5"]] = "lenet5"
    pytorch_defaults: bool = False
    """Take pixels from -1 to 1 and PyTorch's first weights, which the published rates need."""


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
    relu: bool = False
    """Put a ReLU after the pyramid. Without it, --gradient max makes the large stacks' outputs
    diverge."""
    pytorch_defaults: bool = False
    """Take pixels from -1 to 1 and PyTorch's first weights, which the published rates need."""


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
    tied: bool = True
    """Share one set of filters among the columns. Otherwise each column learns its own."""
    raw_pixels: bool = False
    """As published, only subtract the mean image, and start from cuda-convnet's tiny weights.
    Otherwise pixels are also divided by their deviation."""

    @property
    def columns(self) -> tuple[int, ...]:
        """The filter size of every column, flipped twins included."""
        return self.column_sizes * (2 if self.flip else 1)

    @property
    def has_tied_columns(self) -> bool:
        return self.tied and len(self.columns) > 1

    def canonical_column(self) -> Self:
        """The baseline CNN that has the same filters."""
        return replace(self, column_sizes=(self.kernel_size,), flip=False)


@dataclass(frozen=True)
class MaxoutNet(Checked):
    """Three convolutions and a dense layer of maxout units, on whitened images."""

    architecture: Suppress[Literal["maxout"]] = "maxout"
    widths: tuple[int, int, int] = field(default=(96, 192, 192), metadata=_FILTERS)
    """Units in each convolution. A unit is the larger of two filters' responses."""
    dense_units: int = field(default=500, metadata=_UNITS)
    """Units in the dense layer, of five pieces each."""
    flip: bool = False
    """Add a second column with the same filters, mirrored."""
    input_dropout: Annotated[float, SHARE] = 0.2
    """Share of the whitened pixels that is dropped in training."""
    dropout: Annotated[float, SHARE] = 0.5
    """Share of each hidden layer's outputs that is dropped in training."""
    initial_range: Annotated[float, Rule("above 0, up to 1", lambda limit: 0 < limit <= 1)] = 0.005
    """The first weights are drawn evenly within this distance of zero."""


@dataclass(frozen=True)
class Convnet:
    """A small residual network, trained from scratch."""

    architecture: Suppress[Literal["convnet"]] = "convnet"
    widths: tuple[int, ...] = field(default=(32, 96, 192), metadata=_FILTERS)
    """Filters in each stage. A stage halves the image."""


@dataclass(frozen=True)
class PooledColumns(Checked):
    """The residual network in tied columns over a range of scales, pooled by a gate."""

    architecture: Suppress[Literal["pooled"]] = "pooled"
    widths: tuple[int, ...] = field(default=(32, 96, 192), metadata=_FILTERS)
    """Filters in each stage. A stage halves the image."""
    octaves: Annotated[int, within(1, 3)] = 2
    """The columns reach so many halvings below the training size, and as many doublings above."""
    columns_per_octave: Annotated[int, within(1, 8)] = 4
    """Columns for each doubling of the scale."""
    read_columns: int = 3
    """A prediction runs the network on so many columns: those that the gate scores highest."""
    gate_filters: int = field(default=32, metadata={"largest": 256})
    """Filters in the gate's first convolution."""
    masked: Annotated[float, within(0, 1)] = 0.5
    """Share of the training images whose border is blacked out, as it is in the column that
    answers for an enlarged object."""
    recentre: bool = False
    """Centre the columns on the object, not on the image. Only for plain backgrounds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        rule = f"at most the number of columns, {self.columns}"
        require(self.read_columns <= self.columns, "read_columns", self.read_columns, rule)

    @property
    def columns(self) -> int:
        return 2 * self.octaves * self.columns_per_octave + 1


@dataclass(frozen=True)
class Pretrained(PixelScaling):
    """A new classifier on a pretrained backbone. A preset brings its own pixel range."""

    architecture: Suppress[Literal["pretrained"]] = "pretrained"
    backbone: Suppress[str] = ""
    """A preset, or the absolute path of a .keras file."""
    weights_sha256: Suppress[str] = ""
    """Of the backbone's weights when the run began."""
    commit: Suppress[str] = ""
    """Of its repository on Hugging Face."""
    fine_tune: Annotated[float, within(0, 1)] = 0.25
    """Share of the backbone's layers that train, counted from its output. 0 freezes them all."""
    pooling: Literal["attention", "mean"] = "mean"
    """How the feature map is pooled. Attention learns where the object is."""
    class_map: bool = False
    """Also classify each cell of the feature map, which helps with small objects."""
    dropout: Annotated[float, SHARE] = 0.0
    """Share of the pooled features that is dropped in training."""
    store_features: bool = False
    """Compute the frozen backbone's features once, for a few augmented views of each image."""
    views: int | None = field(default=None, metadata={"largest": 256})
    """How many views to store. The default is 3, or 2 from 3,000 images."""
    linear_readers: bool = False
    """Blend the head with a linear probe on the stored features and, where that helps, with a
    reader of small pixels. With under 20 images a class, also cross-validate."""

    @property
    def has_class_map(self) -> bool:
        return self.class_map and self.pooling == "attention"

    @property
    def is_file(self) -> bool:
        return self.backbone.endswith(".keras") and "://" not in self.backbone


@dataclass(frozen=True)
class Robust:
    """A scout that finds the object, and one network that looks closer at its original pixels."""

    architecture: Suppress[Literal["robust"]] = "robust"
    trunk: Annotated[Convnet | Pretrained, Field(discriminator="architecture")] = Convnet()
    scout: Suppress[Literal["features", "thumbnail"]] = "thumbnail"
    """The scout's input. Only a pretrained trunk's features separate objects from background."""
    scout_widths: tuple[int, ...] = field(default=(16, 32, 64), metadata=_FILTERS)
    """Filters in each of the scout's convolutions."""
    column_zooms: tuple[float, ...] = (0.95, 1.05)
    """How much each column enlarges the scout's window. A prediction runs the network once for
    each, and on a backbone once more for the whole image. With --mirror, half are flipped."""
    scout_images: int | None = field(default=128_000, metadata={"largest": 10**8})
    """If all epochs together have fewer images than this, the scout is pretrained alone on the
    difference. None turns that off."""
    skip_second_look: bool = False
    """Answer from the first look alone where that is sure and the object is large."""
    train_on_second_looks: Suppress[bool] = True
    """On a backbone and without boxes, a third of the later samples are its own second looks."""

    def __post_init__(self) -> None:
        zooms = self.column_zooms
        fits = len(zooms) <= _MOST_COLUMNS and all(0.25 <= zoom <= 4 for zoom in zooms)
        require(fits, "column_zooms", zooms, f"up to {_MOST_COLUMNS} factors from 0.25 to 4")
        if self.scout == "features" and getattr(self.trunk, "pooling", None) != "attention":
            raise UserError("robust needs --pooling attention. For the mean, use --recipe jitter.")


Network = Annotated[
    LeNet5 | Sfcnn | Sicnn | MaxoutNet | Convnet | PooledColumns | Pretrained | Robust,
    Field(discriminator="architecture"),
]


def trunk_of(network: Network) -> Network:
    """The network that computes the features: the one that is wrapped, or else itself."""
    return network.trunk if isinstance(network, Robust) else network


def backbone_of(network: Network) -> str | None:
    trunk = trunk_of(network)
    return trunk.backbone if isinstance(trunk, Pretrained) else None


def backbones_of(network: Network) -> list[Pretrained]:
    """Every part whose weights are somebody else's. Exports carry the licence of each."""
    return [trunk] if isinstance(trunk := trunk_of(network), Pretrained) else []


def stores_features(network: Network) -> bool:
    trunk = trunk_of(network)
    is_frozen = isinstance(trunk, Pretrained) and trunk.store_features and not trunk.fine_tune
    return is_frozen and not (isinstance(network, Robust) and network.scout == "thumbnail")


def has_linear_readers(network: Network) -> bool:
    """Unless the data has boxes."""
    trunk = trunk_of(network)
    is_asked = isinstance(trunk, Pretrained) and trunk.linear_readers
    return is_asked and stores_features(network) and getattr(trunk, "pooling", "") == "attention"


def with_trunk(network: Network, trunk: Convnet | Pretrained) -> Network:
    return replace(network, trunk=trunk) if isinstance(network, Robust) else trunk


def settings_of(network: Network) -> list[tuple[DataclassField, Any]]:
    """Each field and its value, with a trunk's in place of the trunk."""
    pairs = [(each, getattr(network, each.name)) for each in fields(network)]
    own = [(each, value) for each, value in pairs if each.name != "trunk"]
    return settings_of(network.trunk) + own if isinstance(network, Robust) else own
