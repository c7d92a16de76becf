"""Two linear readers that join a trained head: a probe on the backbone, and one of small pixels.

Each is a ridge regression on the stored views. A `Blend` weighs them against the head.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import keras
import numpy as np

from app.layers.gradient_histograms import GradientHistograms
from app.layers.head import Head
from app.models import ImageClassifier
from app.training.blend import Blend, HeldOut
from app.training.cross_validation import CrossValidatingTrainer
from app.training.ridge import CrossValidatedRidge, scores
from app.training.second_looks import BATCH
from app.training.stored_features import StoredFeatures
from app.training.trainer import Trainer
from pipelines.records.prepared import PreparedData
from pipelines.sources.source import Split
from pipelines.splits.folds import MOST_IMAGES, balanced_sample

_IMAGES_FOR_HALF = 50
"""With so many a class, the head and the probe begin with equal shares of the blend."""
_OLD_CLASS_MARGIN = np.log(2)
"""A new class must be twice as likely as an old one, since a few images set their boundary."""

_log = logging.getLogger(__name__)


class Pair(NamedTuple):
    """An array for each linear reader: its features, its kernel or its scores."""

    probe: np.ndarray
    pixels: np.ndarray


class Earlier(NamedTuple):
    """A model whose head training has held fixed, and the names of its classes."""

    model: ImageClassifier
    class_names: Sequence[str]


@dataclass
class LinearReaders:
    """For a `model` whose head `trainer` has trained on stored features.

    An `earlier` model's linear readers count as part of the head, so that they are kept with it.
    """

    model: ImageClassifier
    trainer: Trainer
    data: PreparedData
    class_weights: bool = False
    earlier: Earlier | None = None

    def blended(self) -> ImageClassifier:
        """The model with both readers, or without the pixels' if that adds nothing."""
        blend = self._blend.fitted(self._training, self._validation, self._head_share)
        scores = (
            self._training.probe[blend.probe_penalty],
            self._training.pixels[blend.pixel_penalty],
        )
        probe, pixels = (np.mean(each[0].argmax(1) == self._labels) for each in scores)
        _log.info(
            f"In cross-validation, a linear probe on the backbone gets {probe:.1%} and a reader of "
            f"small pixels {pixels:.1%}. Adding {'both' if blend.weights.pixels else 'the probe'} "
            "to the head."
        )
        return self._model(self.model.head, blend, -1)

    def fold_model(self, fold: int) -> ImageClassifier:
        """The model without that fold's images, whose scores play no part in its blend either."""
        assert isinstance(self.trainer, CrossValidatingTrainer)
        others = self._training.only(self.data.folds != fold)
        blend = self._blend.fitted(others, others, self._head_share)
        return self._model(self.trainer.fold_head(fold), blend, fold)

    def _model(self, head: Head, blend: Blend, fold: int) -> ImageClassifier:
        weights, (probes, pixel_readers) = blend.weights, self._ridges
        probe = weights.probe * probes.kernels[blend.probe_penalty, fold]
        probe[-1] += (weights.offsets - _OLD_CLASS_MARGIN * bool(self.earlier)) * blend.offsets
        pixels = weights.pixels * pixel_readers.kernels[blend.pixel_penalty, fold]
        # The temperature divides every reader's logits.
        probe, pixels = (
            new / weights.head + old for new, old in zip((probe, pixels), self._kept, strict=True)
        )
        head = head.replace(
            probe=_dense(probe, "probe"), temperature=1 / weights.head, name=head.name
        )
        layers = [
            keras.Input(self.model.look_shape),
            GradientHistograms(),
            _dense(pixels, "pixels"),
        ]
        pixel_reader = keras.Sequential(layers, name="pixel_reader") if pixels.any() else None
        return self.model.replace(head=head, pixel_reader=pixel_reader, name=self.model.name)

    @property
    def _blend(self) -> Blend:
        """The ridges count all classes equally, so offsets restore how common each is.

        Beside an earlier head, they set the new classes' logits against the old ones'.
        """
        if self.earlier:
            return Blend(~np.isin(self.data.class_names, self.earlier.class_names), balanced=True)
        return Blend(np.log(self.data.train.class_counts), self.class_weights)

    @property
    def _head_share(self) -> float:
        images = float(np.median(self.data.train.class_counts))
        return 0.5 if self.earlier else images / (images + _IMAGES_FOR_HALF)

    @cached_property
    def _chosen(self) -> np.ndarray:
        return balanced_sample(self.data.shuffled_train, MOST_IMAGES)

    @property
    def _labels(self) -> np.ndarray:
        return self.data.shuffled_train["label"].to_numpy()[self._chosen]

    @cached_property
    def _features(self) -> Pair:
        views = (self._read("train", self._chosen, at) for at in range(len(self._stored.views)))
        return Pair(*map(np.stack, zip(*views, strict=True)))

    @cached_property
    def _ridges(self) -> list[CrossValidatedRidge]:
        task = self._labels, self.data.folds[self._chosen], self.model.classes
        return [CrossValidatedRidge(features, *task) for features in self._features]

    @cached_property
    def _training(self) -> HeldOut:
        head = np.zeros((1, len(self._labels), 1), "float32")
        if self.data.cross_validates:
            head = self._head_scores(self._features)
        probe, pixels = (each.held_out for each in self._ridges)
        return HeldOut(self._labels, probe, pixels, head)

    @cached_property
    def _validation(self) -> HeldOut:
        if self.data.cross_validates:
            return self._training
        rows = self.data.rows("validation")
        chosen = balanced_sample(rows, MOST_IMAGES)
        features = self._read("validation", chosen)
        probe, pixels = (
            scores(own, ridge.kernels[:, -1, None])
            for own, ridge in zip(features, self._ridges, strict=True)
        )
        return HeldOut(
            rows["label"].to_numpy()[chosen], probe, pixels, self._head_scores(features, chosen)
        )

    def _head_scores(self, features: Pair, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.trainer.held_out_logits()[:, chosen] + sum(map(scores, features, self._kept))

    @cached_property
    def _kept(self) -> Pair:
        """The earlier model's kernels for this data's classes. They are zero where it has none."""
        kept = Pair(*(np.zeros_like(ridge.kernels[0, 0]) for ridge in self._ridges))
        if self.earlier:
            model, places = self.earlier.model, {n: at for at, n in enumerate(self.earlier[1])}
            new = [at for at, name in enumerate(self.data.class_names) if name in places]
            old = [places[self.data.class_names[at]] for at in new]
            for kernel, reader in zip(kept, (model.head.probe, model.pixel_reader), strict=True):
                if reader:
                    kernel[:, new] = np.vstack(reader.get_weights())[:, old]
        return kept

    @property
    def _stored(self) -> StoredFeatures:
        assert isinstance(self.trainer.inputs, StoredFeatures)
        return self.trainer.inputs

    def _read(self, split: Split, chosen: np.ndarray, view: int = 0) -> Pair:
        """Both readers' features of the images that the mask has `chosen`."""
        assert self.model.head.pooling
        parts = [
            (
                np.array(self.model.head.pooling.summary(batch["image"].astype("float32"))),
                batch["histograms"],
            )
            for batch in self._stored.rows(split, view).at(np.flatnonzero(chosen), BATCH)
        ]
        return Pair(*map(np.concatenate, zip(*parts, strict=True)))


def _dense(kernel: np.ndarray, name: str) -> keras.layers.Dense:
    layer = keras.layers.Dense(kernel.shape[1], trainable=False, dtype="float32", name=name)
    layer.build((None, len(kernel) - 1))
    layer.set_weights([kernel[:-1], kernel[-1]])
    return layer
