"""What a recipe is made of."""

from dataclasses import dataclass
from typing import Literal

from tyro.conf import Suppress

from app.recipes.networks import Network
from pipelines.settings import Augmentation

Precision = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Schedule:
    """How a network is trained."""

    epochs: int = 15
    """Passes over the training images."""
    batch_size: int = 64
    """Images in each step, over all devices."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """AdamW, or SGD with momentum that adds weight decay to the gradient, as the papers do."""
    learning_rate: float = 2e-3
    """The highest rate of the run."""
    weight_decay: float = 0.05
    """Strength of weight decay, as the optimizer defines it."""
    momentum: float = 0.9
    """SGD's momentum, or AdamW's first beta."""
    warmup: float = 0.05
    """Share of the run over which the rate rises from zero."""
    rate_drops: tuple[float, ...] | None = None
    """Shares of the run at which the rate is divided by ten. The default is a cosine decay."""
    label_smoothing: float = 0.0
    """Share of each label spread evenly over the classes."""
    class_weights: bool = False
    """Weigh each class equally in the loss, however few images it has."""


@dataclass(frozen=True)
class Sizes:
    """The input sides that a recipe works at."""

    smallest: int
    default: int
    """Used when the images are larger than `native_up_to`, or differ in size."""
    native_up_to: int
    largest: int


@dataclass(frozen=True)
class Hints:
    """Measured facts about a network, from which training picks how to run it."""

    xla_on_cpu: bool = False
    """A step is faster under XLA on a CPU."""
    xla_on_gpu: bool = True
    bfloat16_on_cpu: bool = False
    """A step is faster in bfloat16 on a CPU that has it, and accuracy holds."""
    suits_photos: bool = False
    """If not, training on photos points to the stronger recipes."""


@dataclass(frozen=True)
class Recipe:
    """A network and the way to train it."""

    name: Suppress[str]
    network: Network
    sizes: Suppress[Sizes]
    schedule: Schedule = Schedule()
    augmentation: Augmentation = Augmentation()
    hints: Suppress[Hints] = Hints()
