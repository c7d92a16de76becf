"""What a recipe is made of."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from tyro.conf import Suppress

from app.recipes.incremental import Incremental, Refitting
from app.recipes.networks import Network, Sicnn, settings_of
from app.recipes.rules import require
from pipelines.errors import UserError
from pipelines.settings import Augmentation

Precision = Literal["float32", "bfloat16", "float16"]

_RAMP = "a share of the run, up to 1, and then a value from 0 to below 1"


@dataclass(frozen=True)
class Schedule:
    """How a network is trained."""

    epochs: int = 15
    """Passes over the training images."""
    batch_size: int = 64
    """Images in each step, over all devices."""
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    """AdamW; Muon for convolutions and AdamW for the rest; or SGD with momentum that adds weight
    decay to the gradient, as the papers do."""
    learning_rate: float = 2e-3
    """The highest rate of the run."""
    weight_decay: float = 0.05
    """Strength of weight decay, as the optimizer defines it."""
    momentum: float = 0.9
    """The momentum of SGD and Muon, and AdamW's first beta."""
    warmup: float = 0.05
    """Share of the run over which the rate rises from zero."""
    rate_drops: tuple[float, ...] | None = None
    """Shares of the run at which the rate is divided by ten. The default is a cosine decay."""
    linear_decay: tuple[float, float] | None = None
    """Decay linearly instead: over this share of the run, down to this share of the rate."""
    momentum_rise: tuple[float, float] | None = None
    """A share of the run, and the momentum that SGD has reached by then."""
    convolution_rate: float = 1.0
    """Convolutions learn at this multiple of the rate."""
    backbone_rate: float = 1.0
    """A pretrained backbone learns at this multiple of the rate."""
    label_smoothing: float = 0.0
    """Share of each label spread evenly over the classes."""
    class_weights: bool = False
    """Weigh each class equally in the loss, however few images it has."""

    def __post_init__(self) -> None:
        share = "at least 0 and below 1"
        rules = {
            "epochs": (self.epochs >= 1, "at least 1"),
            "batch_size": (self.batch_size >= 1, "at least 1"),
            "learning_rate": (0 < self.learning_rate < math.inf, "a number above 0"),
            "weight_decay": (0 <= self.weight_decay < math.inf, "0 or more"),
            "momentum": (0 <= self.momentum < 1, share),
            "warmup": (0 <= self.warmup < 1, share),
            "label_smoothing": (0 <= self.label_smoothing < 1, share),
            "convolution_rate": (0 < self.convolution_rate < math.inf, "a number above 0"),
            "backbone_rate": (0 < self.backbone_rate < math.inf, "a number above 0"),
            "linear_decay": (_is_ramp(self.linear_decay), _RAMP),
            "momentum_rise": (_is_ramp(self.momentum_rise), _RAMP),
            "rate_drops": (
                all(0 < drop < 1 for drop in self.rate_drops or ()),
                "shares of the run, each between 0 and 1",
            ),
        }
        for setting, (holds, rule) in rules.items():
            require(holds, setting, getattr(self, setting), rule)
        if self.linear_decay and self.rate_drops is not None:
            raise UserError("--rate-drops and --linear-decay exclude each other. Set one to None.")
        if self.momentum_rise and self.optimizer != "sgd":
            raise UserError("--momentum-rise needs --optimizer sgd. Otherwise set it to None.")


def _is_ramp(ramp: tuple[float, float] | None) -> bool:
    return ramp is None or (0 < ramp[0] <= 1 and 0 <= ramp[1] < 1)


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
    """Measured facts about a network, from which training picks how to run it."""

    bfloat16_on_cpu: bool = False
    """A step is faster in bfloat16 on a CPU that has it, and accuracy holds."""
    smallest_batch: int = 1
    """Images on each device. Batch normalisation needs at least two."""
    suits_photos: bool = False
    """If not, training on photos points to the stronger recipes."""


@dataclass(frozen=True)
class Recipe:
    """A network and the way to train it."""

    name: Suppress[str]
    network: Network
    sizes: Suppress[Sizes]
    schedule: Schedule = Schedule()
    augmentation: Augmentation = field(default_factory=Augmentation)
    hints: Suppress[Hints] = Hints()
    incremental: Incremental = None

    def __post_init__(self) -> None:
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
