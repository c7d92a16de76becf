"""Finding the pixel scaling and class order of a model from elsewhere, on unscored images."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest, wilcoxon

from app.evaluation.scoring.classes import are_numbers, summing_matrix
from app.inference.settings import ForeignSettings
from app.recipes.pixels import CAFFE, usual_scalings
from pipelines.records.prepared import PreparedData
from pipelines.views.rendering import labelled_batches
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier
from scaleproof.wording import counted

_CLEAR, _SUSPECT = 0.02, 0.1
"""P-values below which a difference is acted on, and below which it cannot be ignored."""
_SAME_ANSWERS = 0.9
"""Two scalings that agree on this share of the images need not be told apart."""


@dataclass(frozen=True)
class _Trial:
    """A model's answers under one scaling and one class order."""

    flags: ForeignSettings
    order: tuple[int, ...]
    """The output of each class."""
    answers: np.ndarray
    hits: np.ndarray
    losses: np.ndarray

    def luck(self, other: "_Trial") -> float:
        """The sign test's p-value for its being more accurate than the other."""
        gained, changed = (self.hits & ~other.hits).sum(), (self.hits != other.hits).sum()
        return binomtest(gained, changed, alternative="greater").pvalue if gained else 1.0

    def beats(self, other: "_Trial", level: float = _SUSPECT) -> bool:
        """Whether it is more accurate or has a lower log loss, at this level of significance."""
        gains = other.losses - self.losses
        has_lower_loss = gains.any() and wilcoxon(gains, alternative="greater").pvalue < level
        return self.luck(other) < level or has_lower_loss


def flags_to_settle(model: Classifier, is_order_open: bool, data: PreparedData) -> list[str]:
    """Those that must be found or given. Arrays number their classes, which gives an order."""
    is_order_guessed = is_order_open and data.source.is_photos
    return ["--pixel-range"] * (not model.knows_pixels) + ["--class-order"] * is_order_guessed


def settled(
    model: Classifier,
    names: Sequence[str],
    is_order_open: bool,
    data: PreparedData,
    sample: pd.DataFrame,
) -> tuple[Classifier, Sequence[str], str]:
    """The model as the sample shows that it must be fed, its outputs' classes, and a note."""
    assert model.foreign
    needed, labels = flags_to_settle(model, is_order_open, data), sample["label"].to_numpy()
    on_sample = f"{counted(len(labels), 'image')} that are not scored"

    def refusal(cause: str, flags: Sequence[str] = needed) -> UserError:
        return UserError(
            f"{model.name} does not say how it is to be fed and read, and {cause}. "
            f"Give {' and '.join(flags)}, as it was trained."
        )

    if len(set(labels)) < 2:
        if needed:
            raise refusal("the data has too few images besides those to be scored to find out")
        return model, names, ""
    usual, rare = _scalings(model)
    probabilities = _probabilities(model, [*usual, *rare], names, data, sample)
    orders = _usual_orders(data.class_names) if is_order_open else [()]

    def trials(scalings: Iterable[ForeignSettings], order: tuple[int, ...] | None) -> list[_Trial]:
        """With no `order`, each scaling gets the one that suits it best."""
        usable = (each for each in scalings if each in probabilities)
        return [_trial(each, probabilities[each], labels, order) for each in usable]

    def best_of(scalings: Sequence[ForeignSettings]) -> tuple[_Trial, _Trial]:
        """The best trial, and the best in a usual order."""
        plain = _best([trial for order in orders for trial in trials(scalings, order)])
        free = _best(trials(scalings, None)) if is_order_open else plain
        gained, lost = (free.hits & ~plain.hits).sum(), (plain.hits & ~free.hits).sum()
        differs = free.luck(plain) < _SUSPECT or (gained > 1 and not lost)
        return free if differs and free.order not in orders else plain, plain

    groups = [group for group in (usual, rare) if probabilities.keys() & set(group)]
    found = [(*best_of(group), group) for group in groups]
    first, last = found[0][0], found[-1][0]
    is_rare = last.hits.sum() > first.hits.sum() and last.beats(first, _CLEAR)
    best, plain, group = found[-1 if is_rare else 0]
    chance = np.bincount(labels).max() / len(labels)
    if binomtest(best.hits.sum(), len(labels), chance, "greater").pvalue > _CLEAR:
        if needed:
            raise refusal(f"under no usual setting is it clearly better than chance on {on_sample}")
        return model, names, ""
    if best.order:
        names = [data.class_names[label] for label in np.argsort(best.order)]
    if best is not plain and not _shows_order(best, plain, labels):
        likeliest = f" (perhaps {shlex.join(names)})" * (len(names) <= 12)
        cause = f"{on_sample} speak against the usual class order, without proving another"
        raise refusal(cause, [f"--class-order{likeliest}"])
    for rival in trials(group, best.order):
        if np.mean(rival.answers == best.answers) < _SAME_ANSWERS and not best.beats(rival):
            either = f"`{best.flags.as_flags()}` or `{rival.flags.as_flags()}`"
            raise refusal(f"{on_sample} do not show whether it takes {either}", ["--pixel-range"])
    if model.fed_with:
        model = replace(model, forward=model.fed_with(best.flags), foreign=best.flags)
    return (
        model,
        names,
        f" That was settled on {on_sample}, of which it gets {best.hits.sum()} right.",
    )


def _scalings(model: Classifier) -> tuple[list[ForeignSettings], list[ForeignSettings]]:
    """Those to try: the usual ones, and the rare ones, which are Caffe's and those with BGR."""
    own, channels = model.foreign, model.input_shape[-1]
    assert own
    if model.knows_pixels:
        return [own], [own.flipped()] if model.fed_with and channels == 3 and not own.bgr else []
    rgb = {each: replace(own, **vars(each), bgr=False) for each in usual_scalings(channels)}
    bgr = [flags.flipped() for flags in rgb.values() if channels == 3]
    if own.bgr and bgr:
        return bgr, []
    caffe = [rgb.pop(CAFFE)] if CAFFE in rgb else []
    return list(rgb.values()), [*bgr, *caffe]


def _probabilities(
    model: Classifier,
    scalings: Sequence[ForeignSettings],
    names: Sequence[str],
    data: PreparedData,
    sample: pd.DataFrame,
) -> dict[ForeignSettings, np.ndarray]:
    """(images, classes) for each scaling under which the model returns numbers."""
    to_classes = summing_matrix(names, tuple(dict.fromkeys([*data.class_names, *names])))
    parts: dict[ForeignSettings, list[np.ndarray]] = {flags: [] for flags in scalings}
    for images, _ in labelled_batches(data.source, sample, model.input_shape, model.fit):
        for flags in list(parts):
            forward = model.fed_with(flags) if model.fed_with else model.forward
            try:
                parts[flags].append(forward(images)["probabilities"] @ to_classes)
            except UserError:
                del parts[flags]
                if not parts:
                    raise
    return {flags: np.concatenate(own) for flags, own in parts.items()}


def _usual_orders(names: Sequence[str]) -> list[tuple[int, ...]]:
    """The data's own and, where folders are named 1, 10, 2, the order by number."""
    orders = [tuple(range(len(names)))]
    if are_numbers(names):
        orders.append(tuple(np.argsort(np.argsort([int(name) for name in names])).tolist()))
    return list(dict.fromkeys(orders))


def _trial(
    flags: ForeignSettings,
    probabilities: np.ndarray,
    labels: np.ndarray,
    order: tuple[int, ...] | None,
) -> _Trial:
    if order is None:
        counts = np.eye(classes := probabilities.shape[1]) / (classes + 1)  # ties keep their place
        np.add.at(counts, (labels, probabilities.argmax(axis=1)), 1)
        order = tuple(linear_sum_assignment(counts, maximize=True)[1].tolist())
    ordered = probabilities[:, order] if order else probabilities
    answers, right = ordered.argmax(axis=1), ordered[np.arange(len(labels)), labels]
    return _Trial(flags, order, answers, answers == labels, -np.log(right.clip(min=1e-4)))


def _best(trials: Sequence[_Trial]) -> _Trial:
    """The one with the lowest log loss, of those that are about as accurate as any."""
    top = max(trials, key=lambda trial: trial.hits.sum())
    close = (trial for trial in trials if top.luck(trial) >= _SUSPECT)
    return min(close, key=lambda trial: trial.losses.mean())


def _shows_order(best: _Trial, plain: _Trial, labels: np.ndarray) -> bool:
    """It is clearly better than the usual order, and right on most images of every class."""
    right, images = (np.bincount(labels, each, len(best.order)) for each in (best.hits, None))
    return best.luck(plain) < _CLEAR and bool((2 * right > images).all())
