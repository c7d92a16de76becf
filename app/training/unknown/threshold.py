"""Giving a trained model its bank, with a threshold that images outside the bank have set."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from app.layers.embedding import PrototypeBank
from app.models import ImageClassifier
from app.training.unknown.embeddings import BackboneEmbeddings, Embedder
from app.training.unknown.prototypes import Samples, bank_rows, fit_bank
from pipelines.records.prepared import PreparedData
from pipelines.splits.folds import folds_of
from scaleproof.wording import counted

_MOST_VALIDATED, _FEWEST_FOR_SCALES, _FEWEST_IMAGES = 300, 20, 3
_FEWEST_SCREENED, _SCREENED_FOR_EACH_LOST = 50, 4
_ROUNDING = 1e-3
"""So that the image that sets the threshold is known in every runtime."""

_log = logging.getLogger(__name__)


class Inherited(NamedTuple):
    """What an earlier run's bank knows of images that this run's data lacks."""

    samples: Samples
    threshold: float


class CrossFitted:
    """A bank of the training examples, and for each example a bank that lacks its family."""

    def __init__(
        self, rows: pd.DataFrame, vectors: np.ndarray, classes: int, inherited: Sequence[Samples]
    ) -> None:
        labels, folds = rows["label"].to_numpy(), folds_of(rows)
        own = Samples.of_images(vectors, labels)
        self.bank = fit_bank(Samples.joined([own, *inherited]), classes)
        self._folds, self._banks = pd.Series(-1, rows.index), {}
        for fold in np.unique(folds):
            others = Samples.joined([own.where(folds != fold), *inherited])
            # A class's only family cannot be judged.
            if (judged := (folds == fold) & np.isin(labels, others.labels)).any():
                self._folds[judged], self._banks[fold] = fold, fit_bank(others, classes)
        judged = (self._folds >= 0).to_numpy()
        index, vectors = rows.index[judged], vectors[judged]
        lifts = class_lifts(self.scores(index, vectors), labels[judged], classes)
        for bank in (self.bank, *self._banks.values()):
            bank.bias.assign(bank.bias.numpy() + lifts[: bank.bias.shape[0]])
        self.held_out = pd.Series(self.scores(index, vectors), index)

    def scores(self, examples: pd.Index, vectors: np.ndarray) -> np.ndarray:
        folds, scores = self._folds[examples].to_numpy(), np.zeros(len(examples))
        for fold in np.unique(folds):
            scores[folds == fold] = self._banks[fold](vectors[folds == fold])
        return scores


def class_lifts(scores: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """What to add to each class's scores, so that a rare or varied class is not all unknown.

    A class's lower quartile is raised to the lowest decile of the median class.
    """
    by_class = pd.Series(scores).groupby(labels)
    lacking = by_class.quantile(0.1).median() - by_class.quantile(0.25, interpolation="higher")
    return lacking.clip(lower=0).reindex(range(classes), fill_value=0).to_numpy()


def with_bank(
    model: ImageClassifier,
    data: PreparedData,
    rate: float,
    protocols: Sequence[str],
    backbone: BackboneEmbeddings | None = None,
    inherited: Inherited | None = None,
) -> ImageClassifier:
    """The model with `is_known`, which holds for at least `rate` of the validation images.

    That goes for their copies at the protocols' scales too. A small validation split may lack
    unusual images by chance, so then the rate must also hold for held-out training images.
    """
    embedder, classes = Embedder(model, data), len(data.class_names)
    rows = bank_rows(data.shuffled_train, classes)
    vectors = backbone.at(rows) if backbone and backbone.are_the_models else embedder.unscaled(rows)
    fitted = CrossFitted(rows, vectors, classes, [inherited.samples] if inherited else [])
    bank, validation = fitted.bank, data.rows("validation")
    count = len(validation) + len(fitted.held_out)
    if count < _FEWEST_IMAGES:
        _log.info("There are too few images to tell which are unlike them, so none is unknown.")
        return model

    validated = _validation_scores(bank, embedder, validation, protocols)
    limits = [lowest_kept(scores, 1 - rate) for scores in validated]
    trained: list[np.ndarray] = []
    if len(validation) < _MOST_VALIDATED and len(fitted.held_out):
        # Only the lowest scores bear on the threshold, and the first look shows whose they are.
        lost = (1 - rate) * len(fitted.held_out)
        screened = max(_FEWEST_SCREENED, int(_SCREENED_FOR_EACH_LOST * lost))
        lowest = fitted.held_out.nsmallest(screened)
        scales = protocols if len(validation) < _FEWEST_FOR_SCALES else ()
        trained = _training_scores(fitted, embedder, rows[rows.index.isin(lowest.index)], scales)
        limits += [lowest_kept(scores, lost / len(lowest)) for scores in trained]
    if (1 - rate) * count < 1:
        limits.append(predicted_lowest(np.concatenate([*validated, *trained]), count, rate))
    bank.threshold = float(min(limits + ([inherited.threshold] if inherited else [])))
    if validated:
        _report(validated, bank.threshold, "validation")
    else:
        _report(trained, bank.threshold, "held-out training", len(fitted.held_out))
    return model.replace(bank=bank, embedding_width=vectors.shape[1], name=model.name)


def lowest_kept(scores: np.ndarray, share: float) -> float:
    """The highest threshold that at most this share of the scores falls below."""
    lost = min(math.floor(share * len(scores) + 1e-9), len(scores) - 1)
    return float(np.sort(scores)[lost]) - _ROUNDING


def predicted_lowest(scores: np.ndarray, images: int, rate: float) -> float:
    """A normal prediction bound, since the least of a few scores would reject too many new ones."""
    spread = scores.std(ddof=1) * math.sqrt(1 + 1 / images)
    return float(scores.mean() - stdtrit(images - 1, rate) * spread) - _ROUNDING


def _validation_scores(
    bank: PrototypeBank, embedder: Embedder, rows: pd.DataFrame, protocols: Sequence[str]
) -> list[np.ndarray]:
    """Of the unscaled images, and then of their scaled copies, as far as there are any."""
    if rows.empty:
        return []
    unscaled = embedder.unscaled(rows[:: math.ceil(len(rows) / _MOST_VALIDATED / 2)])
    scaled = [bank(vectors) for _, vectors in embedder.scaled("validation", rows.index, protocols)]
    return [np.concatenate(parts) for parts in ([bank(unscaled)], scaled) if parts]


def _training_scores(
    fitted: CrossFitted, embedder: Embedder, rows: pd.DataFrame, protocols: Sequence[str]
) -> list[np.ndarray]:
    """As `_validation_scores`, each by a bank that lacks the image."""
    unscaled = fitted.scores(rows.index, embedder.unscaled(rows))
    scaled = [fitted.scores(*each) for each in embedder.scaled("train", rows.index, protocols)]
    return [np.concatenate(parts) for parts in ([unscaled], scaled) if parts]


def _report(scores: list[np.ndarray], threshold: float, split: str, total: int = 0) -> None:
    """`total` counts the images that were too familiar to need scoring, too."""
    total = total or len(scores[0])
    unscaled, *scaled = (np.mean(each < threshold) * len(scores[0]) / total for each in scores)
    _log.info(
        "Images unlike the training images will be labelled unknown. That costs %s of %s%s. "
        "--known-rate 1 turns it off.",
        f"{unscaled:.1%}",
        counted(total, f"{split} image"),
        "".join(f", and {share:.1%} at other scales" for share in scaled),
    )
