"""Which model is better, in words."""

import pandas as pd

from app.evaluation.metrics.intervals import paired_difference, units_that_differ
from app.evaluation.predictions import is_correct
from app.reporting.tables import points

_FEWEST_DIFFERING = 6
"""Five units fall the same way once in 16 times by luck, but their bootstrap leaves out zero."""


def verdicts(scaled: dict[str, pd.DataFrame], unscaled: dict[str, pd.DataFrame]) -> list[str]:
    """Each model against the first, best first, and the two best if the first is neither."""
    baseline = next(iter(scaled))
    ranked = sorted(scaled, key=lambda name: -is_correct(scaled[name]).mean())
    pairs = [(name, baseline) for name in ranked if name != baseline]
    if baseline not in ranked[:2]:
        pairs.insert(1, (ranked[0], ranked[1]))
    return [_verdict(pair, scaled, unscaled) for pair in pairs]


def _verdict(
    pair: tuple[str, str], scaled: dict[str, pd.DataFrame], unscaled: dict[str, pd.DataFrame]
) -> str:
    rows = scaled[pair[0]]
    is_scaled = rows["scale"].nunique() > 1
    where = f" over all scales of {rows['protocol'].iloc[0]}" if is_scaled else ""
    winner, figures = _judged(pair, scaled)
    if winner:
        said = f"{winner} is better than {pair[winner == pair[0]]}{where}: {figures}."
    else:
        said = f"No clear difference between {pair[0]} and {pair[1]}{where}: {figures}."
    unscaled_winner, figures = _judged(pair, unscaled)
    if unscaled_winner not in (None, winner):
        said += f" On unscaled images, {unscaled_winner} is better: {figures}."
    return said


def _judged(pair: tuple[str, str], answers: dict[str, pd.DataFrame]) -> tuple[str | None, str]:
    """The clear winner, if any, and the figures as it sees them."""
    own, other = (answers[name] for name in pair)
    gain, low, high = paired_difference(own, other).values()
    differing, winner = units_that_differ(own, other), None
    if differing >= _FEWEST_DIFFERING and low > 0:
        winner = pair[0]
    elif differing >= _FEWEST_DIFFERING and high < 0:
        winner, own, other, gain, low, high = pair[1], other, own, -gain, -high, -low
    doubt = f"95% interval {points(low)} to {points(high)}"
    if not winner and (low > 0 or high < 0):
        doubt = "they differ on too few images to tell"
    accuracies = f"{is_correct(own).mean():.1%} against {is_correct(other).mean():.1%}"
    return winner, f"{accuracies}, {points(gain)} points ({doubt})"
