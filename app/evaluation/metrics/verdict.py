"""Which model is better, in words."""

from collections.abc import Collection

import pandas as pd

from app.evaluation.metrics.intervals import paired_difference
from app.evaluation.predictions import is_correct
from app.reporting.tables import points

Answers = dict[str, pd.DataFrame]
"""Each model's rows. The first model is the baseline."""
Pair = tuple[str, str]

_SEED_CAVEAT = (
    "An interval covers the choice of test images, not the training seed. To rank recipes, and "
    "not only these models, train each with several seeds."
)


def verdicts(
    protocols: dict[str, Answers], unscaled: Answers, reseeded: Collection[Pair] = ()
) -> list[str]:
    """Sentences for each protocol. The pairs in `reseeded` differ only in their training seed."""
    as_is = "close-ups" if "scenes" in protocols else "unscaled images"
    said, has_winner = [], False
    for number, (protocol, answers) in enumerate(protocols.items()):
        where = {"unscaled": f" on {as_is}", "resolutions": " over all resolutions"}.get(
            protocol, f" over all scales of {protocol}"
        )
        for pair in _pairs(answers):
            winner, figures = _judged(pair, answers)
            leads = "scores higher" if pair in reseeded else "is better"
            if winner:
                sentence = f"{winner} {leads} than {pair[winner == pair[0]]}{where}: {figures}."
            else:
                sentence = f"No clear difference between {pair[0]} and {pair[1]}{where}: {figures}."
            if number == 0 and "unscaled" not in protocols:
                unscaled_winner, figures = _judged(pair, unscaled)
                if unscaled_winner not in (None, winner):
                    winner = unscaled_winner
                    sentence += f" On {as_is}, {winner} {leads}: {figures}."
            if winner and pair in reseeded:
                sentence += " They share one recipe, so this gap comes from the training seed."
            said.append(sentence)
            has_winner |= bool(winner)
    return said + [_SEED_CAVEAT] * has_winner


def _pairs(answers: Answers) -> list[Pair]:
    """Each model against the baseline, best first, and the two best if the baseline is neither."""
    baseline = next(iter(answers))
    ranked = sorted(answers, key=lambda name: -is_correct(answers[name]).mean())
    pairs = [(name, baseline) for name in ranked if name != baseline]
    if baseline not in ranked[:2]:
        pairs.insert(1, (ranked[0], ranked[1]))
    return pairs


def _judged(pair: Pair, answers: Answers) -> tuple[str | None, str]:
    """The clear winner, if any, and the figures with the winner first."""
    own, other = (answers[name] for name in pair)
    gain, low, high = paired_difference(own, other).values()
    winner = None
    if low > 0:
        winner = pair[0]
    elif high < 0:
        winner, own, other, gain, low, high = pair[1], other, own, -gain, -high, -low
    doubt = f"95% interval {points(low)} to {points(high)}"
    accuracies = f"{is_correct(own).mean():.1%} against {is_correct(other).mean():.1%}"
    return winner, f"{accuracies}, {points(gain)} points ({doubt})"
