"""The two ways to train columns at a fraction of their cost (Xu et al. 2014, section 3.5)."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from tyro.conf import Suppress

from app.recipes.rules import AT_LEAST_1, NOT_NEGATIVE, POSITIVE, Checked, Rule


@dataclass(frozen=True)
class Refining(Checked):
    """Train the canonical column alone, then all the columns from its filters."""

    method: Suppress[Literal["inc-1"]] = "inc-1"
    single_column: Annotated[float, Rule("between 0 and 1", lambda share: 0 < share < 1)] = 0.5
    """Share of the epochs in which only the canonical column trains."""

    def stages(self, epochs: int) -> tuple[int, int]:
        """Epochs of one column, then of all. The last epoch always has them all."""
        alone = min(round(self.single_column * epochs), epochs - 1)
        return alone, epochs - alone


@dataclass(frozen=True)
class Refitting(Checked):
    """Train the canonical column alone, freeze its filters, then fit all columns' classifier."""

    method: Suppress[Literal["inc-2"]] = "inc-2"
    classifier_epochs: Annotated[int, AT_LEAST_1] = 5
    """Further epochs for the classifier alone, on features that are computed once."""
    classifier_optimizer: Literal["adamw", "sgd"] = "adamw"
    """Set apart from --optimizer, since the two optimizers define weight decay differently."""
    classifier_learning_rate: Annotated[float, POSITIVE] = 1e-3
    """The highest rate of those epochs."""
    classifier_weight_decay: Annotated[float, NOT_NEGATIVE] = 1.0
    """Strength of their weight decay."""
    start_from: Suppress[str | None] = None
    """The absolute path of a finished run that stands in for the first stage."""

    def stages(self, epochs: int) -> tuple[int, int]:
        """Epochs of one column, then of the classifier."""
        return epochs, self.classifier_epochs


Incremental = Annotated[Refining | Refitting | None, Field(discriminator="method")]
