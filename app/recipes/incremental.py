"""The two ways to train columns at a fraction of their cost (Xu et al. 2014, section 3.5)."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from tyro.conf import Suppress

from app.recipes.rules import require


@dataclass(frozen=True)
class Refining:
    """Train the canonical column alone, then all the columns from its filters."""

    method: Suppress[Literal["inc-1"]] = "inc-1"
    single_column: float = 0.5
    """Share of the epochs in which only the canonical column trains."""

    def __post_init__(self) -> None:
        require(0 < self.single_column < 1, "single_column", self.single_column, "between 0 and 1")

    def stages(self, epochs: int) -> tuple[int, int]:
        """Epochs of one column, then of all. The last epoch always has them all."""
        alone = min(round(self.single_column * epochs), epochs - 1)
        return alone, epochs - alone


@dataclass(frozen=True)
class Refitting:
    """Train the canonical column alone, freeze its filters, then fit all columns' classifier."""

    method: Suppress[Literal["inc-2"]] = "inc-2"
    classifier_epochs: int = 5
    """Further epochs for the classifier alone, on features that are computed once."""
    classifier_optimizer: Literal["adamw", "sgd"] = "adamw"
    """Its own, since the two optimizers mean different things by a weight decay."""
    classifier_learning_rate: float = 1e-3
    """The highest rate of those epochs."""
    classifier_weight_decay: float = 1.0
    """Strength of their weight decay."""
    start_from: Suppress[str | None] = None
    """The absolute path of a finished run that stands in for the first stage."""

    def __post_init__(self) -> None:
        rate, decay = self.classifier_learning_rate, self.classifier_weight_decay
        require(
            self.classifier_epochs >= 1, "classifier_epochs", self.classifier_epochs, "1 or more"
        )
        require(0 < rate < math.inf, "classifier_learning_rate", rate, "a number above 0")
        require(0 <= decay < math.inf, "classifier_weight_decay", decay, "0 or more")

    def stages(self, epochs: int) -> tuple[int, int]:
        """Epochs of one column, then of the classifier."""
        return epochs, self.classifier_epochs


Incremental = Annotated[Refining | Refitting | None, Field(discriminator="method")]
