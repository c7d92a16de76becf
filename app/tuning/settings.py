"""What a search can be asked. Importing this does not import TensorFlow."""

import math
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from app.recipes.rules import AT_LEAST_1, Checked, require, within
from app.recipes.scan import ScanSettings
from app.runs import Plan


@dataclass(frozen=True)
class Narrowing:
    """The values that a search may try. An empty list leaves the default ones."""

    try_stacks: tuple[int, ...] = ()
    """sfcnn: numbers of stacks. The default is 1 2 3 4."""
    try_factors: tuple[int, ...] = ()
    """sfcnn: factors that a stack may have. The default is 1 2 3 4 6 8."""
    try_kernel_sizes: tuple[int, ...] = ()
    """sfcnn: kernel sizes; the default is the four smallest that fit each factor. sicnn: canonical
    sizes; the default is 3 5 7."""
    try_filters: tuple[int, ...] = ()
    """sfcnn: filters a stack. The default is 2 4 6 8 12."""
    try_interpolation: tuple[Literal["bilinear", "nearest", "bicubic"], ...] = ()
    """sfcnn: ways of upscaling. The default is all."""
    try_gradient: tuple[Literal["signed_max", "max", "exact"], ...] = ()
    """sfcnn: backward passes. The default is all."""
    try_columns: tuple[int, ...] = ()
    """sicnn: numbers of columns, without their twins. The default is 1 2 3 4."""
    try_column_sizes: tuple[int, ...] = ()
    """sicnn: filter sizes that a column may have. The default is 3 5 7 9."""
    try_flip: tuple[Literal["yes", "no"], ...] = ()
    """sicnn: whether columns have mirrored twins. The default is both."""
    try_octaves: tuple[int, ...] = ()
    """sicnn-pooled: how far the columns reach each way. The default is 1 2."""
    try_columns_per_octave: tuple[int, ...] = ()
    """sicnn-pooled: columns for each doubling of the scale. The default is 2 3 4 6."""
    try_read_columns: tuple[int, ...] = ()
    """sicnn-pooled: columns that a prediction runs. The default is 1 2 3."""
    try_scout_filters: tuple[int, ...] = ()
    """robust: filters in the scout's first convolution; the others keep their proportions. The
    default is 8 16 32."""
    try_zoom_spread: tuple[float, ...] = ()
    """robust: how far the outer columns zoom in and out. The default is 0.05 0.1 0.2 0.3."""
    try_learning_rate: tuple[float, ...] = ()
    """Learning rates. The default is the recipe's times powers of two."""
    max_parameters: int | None = None
    """Try no network with more parameters than this."""

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            listed = values if isinstance(values, tuple) else [1 if values is None else values]
            positive = all(isinstance(each, str) or 0 < each < math.inf for each in listed)
            require(positive, name, values, "above 0")
            if name in ("try_factors", "try_column_sizes"):  # every subset of them is a choice
                require(len(set(values)) <= 10, name, values, "at most 10 values")
        spread = max(self.try_zoom_spread, default=0)
        require(spread <= 0.75, "try_zoom_spread", spread, "at most 0.75")


@dataclass(frozen=True)
class SearchSettings(Checked):
    """How to search. Each trial trains for --epochs, or under Hyperband for up to that many."""

    algorithm: Literal["bayesian", "random", "hyperband"] = "bayesian"
    """How the next trial is chosen."""
    trials: Annotated[int, within(1, 5_000)] = 20
    """Trials in all. The first is the recipe as given, and Hyperband's promotions count."""
    final_epochs: Annotated[int | None, AT_LEAST_1] = None
    """Epochs for retraining the winner and the first trial. The default is --epochs."""
    narrowing: Narrowing = Narrowing()


@dataclass(frozen=True)
class SearchPlan(Plan):
    """The settings of trial one, and of whatever the search does not change."""

    search: SearchSettings = SearchSettings()

    def deciding_flags(self) -> dict[str, Any]:
        flags = asdict(self.search)
        narrowing = flags.pop("narrowing")
        return super().deciding_flags() | flags | narrowing

    def unused_flags(self, has_boxes: bool | None = None) -> dict[str, str]:
        reason = "a search compares models of the whole photo, and only `train` scans"
        return super().unused_flags(has_boxes) | dict.fromkeys(vars(ScanSettings()), reason)
