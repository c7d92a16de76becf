"""How much each reader counts, fitted on images that none of them trained on (stacking)."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from app.training.calibration import temperature
from app.training.ridge import balanced_weights, view_weights

_CLEAR_GAIN = 2.0
"""In the log likelihood of all images, for a choice other than the usual one."""
_MOST_SCORES = 2**21
_LEAST_HEAD_WEIGHT = 1e-3
"""The model's temperature is its inverse."""


@dataclass(frozen=True)
class HeldOut:
    """Out-of-sample scores (views, images, classes). A ridge's have its penalties first."""

    labels: np.ndarray
    probe: np.ndarray
    pixels: np.ndarray
    head: np.ndarray

    def only(self, chosen: np.ndarray | slice) -> Self:
        scores = (each[..., chosen, :] for each in (self.probe, self.pixels, self.head))
        return type(self)(self.labels[chosen], *scores)

    def sample(self) -> Self:
        """With hundreds of classes, fewer images suffice for four weights."""
        return self.only(slice(None, None, math.ceil(self.probe[0].size / _MOST_SCORES)))


class Weights(NamedTuple):
    head: float
    probe: float
    pixels: float
    offsets: float


@dataclass(frozen=True)
class Blend:
    """The logits are a weighted sum of the three readers' scores and of `offsets` (classes,)."""

    offsets: np.ndarray
    balanced: bool
    """Every class counts equally in the loss."""
    probe_penalty: int = 0
    pixel_penalty: int = 0
    weights: Weights = Weights(0.0, 0.0, 0.0, 0.0)  # noqa: RUF009

    def fitted(self, training: HeldOut, validation: HeldOut, head_share: float) -> Self:
        """The linear readers' weights from `training`, which needs no scores of the head.

        The head then takes `head_share` of the probe's part, and `validation` moves every weight
        as far as its number of images allows.
        """
        training, validation = (each.sample() for each in (training, validation))
        centre, penalties = np.array([0, 5.0, 0, 0]), range(len(training.probe))
        alone = [replace(self, probe_penalty=each) for each in penalties]
        linear, loss = _best([each._moved(training, centre, [0, 10, 0, 3]) for each in alone])
        both = [replace(linear, pixel_penalty=each) for each in penalties]
        with_pixels = _best([each._moved(training, centre, [0, 10, 10, 3]) for each in both])
        linear, _ = _best([(linear, loss), with_pixels])

        _, probe, pixels, offsets = linear.weights
        head = 1 / temperature(validation.head[0], validation.labels)
        centre = np.array([head, probe, pixels, offsets])
        centre *= [head_share, 1 - head_share, 1, 1 - head_share]
        blend, _ = linear._moved(validation, centre, [0.2 * head, 0.2 * probe, 0.2 * pixels, 3])
        weights = np.array(blend.weights)
        weights /= temperature(blend._scores(validation)[0] @ weights, validation.labels)
        weights[0] = max(weights[0], _LEAST_HEAD_WEIGHT)
        return replace(blend, weights=Weights(*weights.tolist()))

    def _scores(self, held_out: HeldOut) -> np.ndarray:
        """(views, images, classes, weights)."""
        linear = held_out.probe[self.probe_penalty], held_out.pixels[self.pixel_penalty]
        parts = np.broadcast_arrays(held_out.head, *linear, self.offsets)
        return np.stack(parts, axis=-1, dtype="float32")

    def _moved(
        self, held_out: HeldOut, centre: np.ndarray, deviations: list[float]
    ) -> tuple[Self, float]:
        """With the likeliest weights under a normal prior, and their negative log posterior."""
        scores, labels, spread = self._scores(held_out), held_out.labels, np.array(deviations)
        views, count, classes, _ = scores.shape
        # Label smoothing of 1 / (n + 1), as in `smoothed_loss`.
        targets = (count * np.eye(classes, dtype="float32")[labels] + 1 / classes) / (count + 1)
        by_image = balanced_weights(np.bincount(labels))[labels] if self.balanced else 1.0
        shares = (view_weights(views)[:, None] * by_image)[..., None]

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(scores @ (centre + spread * steps), axis=-1)
            slope = np.tensordot(shares * (np.exp(logs) - targets), scores, 3)
            return steps @ steps / 2 - np.sum(shares * targets * logs), steps + spread * slope

        # No reader counts against its own answer.
        lowest = [*-centre[:3] / np.maximum(spread[:3], 1e-9), None]
        bounds = [(each, None) for each in lowest]
        found = minimize(loss, np.zeros(4), jac=True, method="L-BFGS-B", bounds=bounds)
        weights = centre + spread * found.x
        return replace(self, weights=Weights(*weights.tolist())), found.fun


Chosen = TypeVar("Chosen")


def _best(options: list[tuple[Chosen, float]]) -> tuple[Chosen, float]:
    """The first, unless another's loss is clearly lower."""
    lowest = min(options, key=lambda option: option[1])
    return lowest if lowest[1] < options[0][1] - _CLEAR_GAIN else options[0]
