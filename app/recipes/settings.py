"""What a recipe is made of."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from tyro.conf import Suppress

from app.recipes.incremental import Incremental, Refitting
from app.recipes.networks import Network, Sicnn, settings_of
from app.recipes.rules import AT_LEAST_1, NOT_NEGATIVE, POSITIVE, SHARE, Checked, Rule, require
from app.recipes.scan import ScanSettings
from pipelines.settings import Augmentation
from scaleproof.errors import UserError

Precision = Literal["float32", "bfloat16", "float16"]

_DROPS = Rule("shares of the run, each between 0 and 1", lambda share: 0 < share < 1)
_KNOWN_RATE = Rule("above 0 and at most 1", lambda share: 0 < share <= 1)
_RAMP = "a share of the run, up to 1, and then a value from 0 to below 1"


@dataclass(frozen=True)
class Schedule(Checked):
    """How a network is trained."""

    epochs: Annotated[int, AT_LEAST_1] = 15
    """Passes over the training images."""
    batch_size: Annotated[int, AT_LEAST_1] = 64
    """Images in each step, over all devices."""
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    """AdamW; Muon for convolutions and AdamW for the rest; or SGD with momentum that adds weight
    decay to the gradient, as the papers do."""
    learning_rate: Annotated[float, POSITIVE] = 2e-3
    """The highest rate of the run."""
    weight_decay: Annotated[float, NOT_NEGATIVE] = 0.05
    """Strength of weight decay, as the optimizer defines it."""
    momentum: Annotated[float, SHARE] = 0.9
    """The momentum of SGD and Muon, and AdamW's first beta."""
    warmup: Annotated[float, SHARE] = 0.05
    """Share of the run over which the rate rises from zero."""
    rate_drops: Annotated[tuple[float, ...] | None, _DROPS] = None
    """Shares of the run at which the rate is divided by ten. The default is a cosine decay."""
    linear_decay: tuple[float, float] | None = None
    """Decay linearly instead: over this share of the run, down to this share of the rate."""
    momentum_rise: tuple[float, float] | None = None
    """A share of the run, and the momentum that SGD has reached by then."""
    convolution_rate: Annotated[float, POSITIVE] = 1.0
    """Convolutions learn at this multiple of the rate."""
    backbone_rate: Annotated[float, POSITIVE] = 1.0
    """A pretrained backbone learns at this multiple of the rate."""
    label_smoothing: Annotated[float, SHARE] = 0.0
    """Share of each label spread evenly over the classes."""
    class_weights: bool = False
    """Weigh each class equally in the loss, however few images it has."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in ("linear_decay", "momentum_rise"):
            if ramp := getattr(self, setting):
                require(0 < ramp[0] <= 1 and 0 <= ramp[1] < 1, setting, ramp, _RAMP)
        if self.linear_decay and self.rate_drops is not None:
            raise UserError("--rate-drops and --linear-decay exclude each other. Set one to None.")
        if self.momentum_rise and self.optimizer != "sgd":
            raise UserError("--momentum-rise needs --optimizer sgd. Otherwise set it to None.")


@dataclass(frozen=True)
class Sizes:
    """The input sides that a recipe works at."""

    smallest: int
    default: int
    """Used when the images are below `smallest` or above `native_up_to`, or differ in size."""
    native_up_to: int
    largest: int


@dataclass(frozen=True)
class Hints:
    """Measured properties of a network, from which training chooses its precision and batch."""

    bfloat16_on_cpu: bool = False
    """A step is faster in bfloat16 on a CPU that has it, and accuracy holds."""
    smallest_batch: int = 1
    """Images on each device. Batch normalisation needs at least two."""
    suits_photos: bool = False
    """If not, training on photos points to the stronger recipes."""


@dataclass(frozen=True)
class Recipe(Checked):
    """A network and the way to train it."""

    name: Suppress[str]
    network: Network
    sizes: Suppress[Sizes]
    schedule: Schedule = Schedule()
    augmentation: Augmentation = field(default_factory=Augmentation)
    hints: Suppress[Hints] = Hints()
    incremental: Incremental = None
    scan: ScanSettings | None = None
    known_rate: Annotated[float, _KNOWN_RATE] = 1.0
    """Share of validation images that must stay known. Images that are less like the training
    images than those get the label unknown. With 1, none does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A network's integers are counts or sizes. Its layers check the other settings.
        for setting, value in settings_of(self.network):
            require(value != (), setting.name, value, "at least one value")
            numbers = value if isinstance(value, tuple) else (value,)
            positive = all(number >= 1 for number in numbers if type(number) is int)
            require(positive, setting.name, value, "at least 1")
            if largest := setting.metadata.get("largest"):
                fits = all(number <= largest for number in numbers if number is not None)
                require(fits, setting.name, value, f"at most {largest:,}")
        self.check_batch_size()
        if self.incremental and not (isinstance(self.network, Sicnn) and self.network.tied):
            raise UserError(f"{self.name} builds its columns from one, so they must be --tied.")

    @property
    def total_epochs(self) -> int:
        """The schedule's, and any that follow for the classifier alone."""
        epochs = self.schedule.epochs
        return sum(self.incremental.stages(epochs)) if self.incremental else epochs

    @property
    def refitting(self) -> Schedule | None:
        """The schedule of the epochs for the classifier alone, if any follow."""
        if not isinstance(later := self.incremental, Refitting):
            return None
        return replace(
            self.schedule,
            epochs=later.classifier_epochs,
            optimizer=later.classifier_optimizer,
            momentum_rise=None,
            learning_rate=later.classifier_learning_rate,
            weight_decay=later.classifier_weight_decay,
        )

    @property
    def start_from(self) -> str | None:
        """The run that has already trained the first stage."""
        return self.incremental.start_from if isinstance(self.incremental, Refitting) else None

    def check_batch_size(self, devices: int = 1) -> None:
        size, smallest = self.schedule.batch_size, self.hints.smallest_batch * devices
        where = f" on {devices} devices" if devices > 1 else ""
        rule = f"at least {smallest} for the recipe {self.name}{where}"
        require(size >= smallest, "batch_size", size, rule)

    def check_image_size(self, side: int | None) -> None:
        low, high = self.sizes.smallest, self.sizes.largest
        rule = f"from {low} to {high} for the recipe {self.name}"
        require(side is None or low <= side <= high, "image_size", side, rule)

    def input_size(self, native: tuple[int, int] | None, side: int | None) -> tuple[int, int]:
        """The model's height and width, given the images' own and the side that was asked for."""
        self.check_image_size(side)
        if side is not None:
            return side, side
        if native and self.sizes.smallest <= min(native) and max(native) <= self.sizes.native_up_to:
            return native
        return self.sizes.default, self.sizes.default
