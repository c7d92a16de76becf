"""One pass of `robust` and its parts over each protocol, which its studies share."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from app.analysis.context import Context
from pipelines.views.protocols import PROTOCOLS, Protocol
from scaleproof.inference.classifier import Classifier, Outputs

SYNTHETIC = [PROTOCOLS[f"seven-scales{fill}"] for fill in ("", "-mirror", "-clutter", "-smear")]
_MOST_IMAGES, _MOST_VALUES = 2000, 2**23


@dataclass(frozen=True)
class Trial:
    protocol: Protocol
    examples: pd.DataFrame
    outputs: Outputs
    """Of all the models, each as (examples, scales)."""


def run_trials(context: Context, models: Sequence[Classifier]) -> list[Trial]:
    """Real scenes come first, and get most of any image budget."""
    numbers, most = context.random_indices(_MOST_IMAGES, _MOST_VALUES), context.image_budget
    chosen = {}
    if len(context.scenes):
        chosen[PROTOCOLS["scenes"]] = context.scenes.head(3 * most if most else len(numbers))
        most = most and most // 2
    chosen |= dict.fromkeys(SYNTHETIC, context.images.examples.iloc[numbers[:most]])
    trials = []
    for protocol, rows in chosen.items():
        parts = context.outputs(f"Scoring {protocol.name}", models, rows, protocol.views)
        trials.append(Trial(protocol, rows, {name: own[name] for own in parts for name in own}))
    return trials
