"""Multiple-instance learning: from a label for each photo to a classifier of windows.

A window shows its photo's class or the background. Before each epoch, the model so far estimates
which, and the epoch trains on windows and labels that are drawn from those estimates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from scipy.special import softmax
from scipy.stats import rankdata

from app.models import ImageClassifier
from app.recipes import Schedule
from app.training.cluster import Cluster
from app.training.epochs import EpochRunner
from app.training.step import TrainingStep
from app.training.variables import copy_values, restore, values_of
from pipelines.examples import Batch
from pipelines.records.batches import untuned

_AT_ONCE = 32


@dataclass(frozen=True)
class Bags:
    """The windows that the scan found in some photos. Arrays are (photos, windows, ...)."""

    values: np.ndarray
    """Crops, or a backbone's features of them."""
    squares: np.ndarray
    scores: np.ndarray
    responses: np.ndarray
    """Of the template of the photo's own class."""
    labels: np.ndarray
    """(photos,)."""

    @property
    def ranks(self) -> np.ndarray:
        return rankdata(-self.scores, "min", axis=1)

    @property
    def prior(self) -> np.ndarray:
        """Each window's chance of being the one that shows the photo's class."""
        return softmax(8 * self.responses - np.log(self.ranks), axis=1)


@dataclass(frozen=True)
class Views:
    """From stored values to what the classifier reads."""

    columns: Callable[[tf.Tensor], tf.Tensor]
    """As in prediction: one or more for each value."""
    augmented: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    """One for each value, given a seed."""


class WindowReader:
    """Runs a classifier of windows over bags like these, with its weights as they are then."""

    def __init__(self, model: ImageClassifier, views: Views, bags: Bags) -> None:
        self.model, self.views = model, views
        spec = tf.TensorSpec((None, *bags.values.shape[2:]), bags.values.dtype)
        self._forward = tf.function(self._logits, input_signature=[spec], autograph=False)

    def __call__(self, bags: Bags) -> np.ndarray:
        """The logits (photos, windows, 1 + classes), averaged over the columns."""
        photos, count, *shape = bags.values.shape
        parts = (bags.values[at : at + _AT_ONCE] for at in range(0, photos, _AT_ONCE))
        found = [self._forward(np.asarray(part).reshape(-1, *shape)) for part in parts]
        return np.concatenate(found).reshape(photos, count, -1)

    def _logits(self, values: tf.Tensor) -> tf.Tensor:
        each = self.model.look(self.views.columns(values))["logits"]
        return tf.reduce_mean(tf.reshape(each, (tf.shape(values)[0], -1, each.shape[-1])), axis=1)


def drawn_windows(
    bags: Bags, probabilities: np.ndarray | None, size: tuple[int, int], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The flat positions and the labels of an epoch's windows, both of `size` (steps, batch).

    Half are likely to show their photo's class, which is label 1 + class. The others are windows
    that the model takes for another class. Without `probabilities`, the prior stands in.
    """
    prior, labels, rank = bags.prior, bags.labels, 1 / bags.ranks
    if probabilities is None:
        likely = prior * bags.responses.max(1, keepdims=True).clip(0.01, 1)
        hard, is_own = rank * (1 - prior) + 1e-9, np.zeros_like(prior)
    else:
        background = probabilities[..., 0]
        own = np.take_along_axis(probabilities, 1 + labels[:, None, None], axis=2)[..., 0]
        likely = np.square(own) * (prior + 0.1) + 1e-20
        likely = likely / likely.sum(1, keepdims=True) * np.sqrt(own.max(1, keepdims=True) + 1e-9)
        hard = np.maximum(1 - background - own, 0) + 0.05 * rank * (1 - own) + 1e-9
        is_own = own / (own + background + 1e-9)
    likely = likely / np.sqrt(np.bincount(labels)[labels, None])  # rare classes come more often
    half = (size[0], size[1] // 2)
    positives, negatives = (
        random.choice(prior.size, half, p=weights.ravel() / weights.sum())
        for weights in (likely.astype(float), hard.astype(float))
    )
    shows = np.hstack([np.ones(half, bool), random.random(half) < is_own.ravel()[negatives]])
    positions = np.hstack([positives, negatives])
    return positions, np.where(shows, 1 + labels[positions // prior.shape[1]], 0)


class InstanceTrainer:
    """Has the methods of `Trainer`. `working` is the reader's model in training's precision."""

    def __init__(
        self,
        reader: WindowReader,
        working: ImageClassifier,
        bags: Bags,
        schedule: Schedule,
        steps: int,
        seed: int,
        validate: Callable[[], dict[str, float]],
    ) -> None:
        self._reader, self._working, self._bags = reader, working, bags
        self._size, self._seed, self._validate = (steps, schedule.batch_size), seed, validate
        self._step = TrainingStep(working, schedule)
        self._runner = EpochRunner(self._step, schedule, Cluster(tf.distribute.get_strategy()))

    def train_epoch(self, epoch: int) -> dict[str, float]:
        def inputs() -> tf.data.Dataset:
            estimates = softmax(self._reader(self._bags), axis=-1) if epoch else None
            random = np.random.default_rng([self._seed, epoch])
            positions, labels = drawn_windows(self._bags, estimates, self._size, random)
            seeds = random.integers(2**31, size=(len(labels), 2), dtype=np.int32)
            drawn = tf.data.Dataset.from_tensor_slices((positions, labels, seeds))
            return untuned(drawn.map(self._batch).prefetch(2))

        logs = self._runner.run(inputs, epoch, self._size[0], f"Epoch {epoch + 1}")
        copy_values(self._working.variables, self._reader.model.variables)
        return logs

    def validate(self) -> dict[str, float]:
        return self._validate()

    def state(self) -> list[np.ndarray]:
        return values_of(self._step.variables)

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        restore(self._step.variables, state)
        copy_values(self._working.variables, self._reader.model.variables)

    def _batch(self, positions: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Batch:
        flat = self._bags.values.reshape(-1, *self._bags.values.shape[2:])
        values = tf.numpy_function(lambda at: np.asarray(flat[at]), [positions], flat.dtype)
        values = tf.ensure_shape(values, (self._size[1], *flat.shape[1:]))
        return {"image": self._reader.views.augmented(values, seed), "label": labels}
