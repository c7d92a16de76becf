"""Training the scanner on the places that the templates have found.

Each such place is cut at known sizes and offsets. From those, a small network learns what an object
looks like at any size, where its centre is, and how large it is.
"""

from dataclasses import dataclass

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from app.inference.trained import constant_weights
from app.layers.scan.cells import CELL_CENTRE, STRIDE
from app.layers.scan.pyramid import Pyramid
from app.layers.scan.scanner import USUAL_SIDE, Scanner
from app.recipes import Schedule
from app.training.scan.descent import descend
from app.training.scan.photos import over_photos
from app.training.scan.templates import Cells, find_templates
from pipelines.records.prepared import PreparedData

_PATCH, _PATCHES = 128, 12
_SIDES = (16.0, 82.0)
"""The object's side in a patch. The range spans over two octaves, so the scan's levels overlap."""
_CENTRAL = slice(2, 6)
"""The cells of a patch that are kept, each way."""
_SPREAD_TO_SIDE = 1.45
_INPUT_GAIN = 0.5
_SCHEDULE = Schedule(epochs=1, batch_size=256, learning_rate=5e-3, weight_decay=0.1, warmup=0.2)


def fit_scanner(scanner: Scanner, data: PreparedData, rows: pd.DataFrame, seed: int) -> np.ndarray:
    """Set the scanner's own weights from these photos. Returns the templates' margins."""
    labels, random = rows["label"].to_numpy(), np.random.default_rng(seed)
    cells = Cells.of(scanner, data, rows, seed)
    templates, margins = find_templates(cells, labels, scanner.templates)
    own, highest = np.empty((2, *cells.is_random.shape), "float32")
    for at, label in enumerate(labels):
        responses = cells.features[at].astype("float32") @ templates.T
        own[at], highest[at] = responses[:, label], responses.max(1)
    own = own * (1 + cells.places[..., 3]) / 2
    templates /= max(np.median(own.max(1)), 1e-6)  # a typical object responds with 1

    strength = pd.Series(own.max(1)).groupby(labels).rank(pct=True).to_numpy()
    chosen = np.flatnonzero(strength > 0.25)
    squares = np.array([_strongest_square(own[at], cells.places[at]) for at in chosen])
    patches = _Patches.of(scanner, cells, data, rows.iloc[chosen], squares, random)
    background = _background(cells, own, highest)

    # The squares are rough. A network that has not seen one corrects it, since it averages many.
    corrections, is_odd = np.zeros((len(chosen), 3), "float32"), np.arange(len(chosen)) % 2 == 1
    for half in (is_odd, ~is_odd):
        network = _trained(
            patches.examples(0 * corrections, ~half), background, scanner, 250, random
        )
        corrections[half] = patches.corrections(network, half)
    corrections[:, 2] -= corrections[:, 2].mean()
    examples = patches.examples(corrections, is_odd | ~is_odd)
    kernel, bias, *last = _trained(examples, background, scanner, 600, random).get_weights()

    # The whitening is linear, so it folds into the first layer and the templates.
    kernel = cells.whitening @ np.hstack([_INPUT_GAIN * kernel, templates.T])
    scanner.project.set_weights([kernel, np.pad(bias, (0, len(templates))) - cells.mean @ kernel])
    scanner.regress.set_weights(last)
    return margins


def _strongest_square(responses: np.ndarray, places: np.ndarray) -> np.ndarray:
    """x, y and side, from the centre and the spread of the response around its peak."""
    peak = places[responses.argmax()]
    factor = max(peak[2], 1)
    is_near = (places[:, 2] == peak[2]) & (
        np.abs(places - peak)[:, :2].max(1) <= 2 * STRIDE * factor
    )
    mass = np.maximum(responses - responses.max() / 2, 1e-6) * is_near
    centre = mass @ places[:, :2] / mass.sum()
    variance = mass @ np.square(places[:, :2] - centre).sum(1) / mass.sum()
    return np.append(centre, _SPREAD_TO_SIDE * np.sqrt(6 * variance + (STRIDE * factor) ** 2))


def _background(cells: Cells, own: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Unusual, responsive and random cells, except near those that may show the photo's class."""
    found = []
    for at, (places, unusual) in enumerate(zip(cells.places, cells.unusual(96), strict=True)):
        is_edge = (places[:, 3] == 0) & (places[:, 2] > 0)
        kinds = [unusual, np.argsort(-responses[at])[:32], np.flatnonzero(cells.is_random[at])]
        some = np.unique(np.concatenate([*kinds, np.flatnonzero(is_edge)[:16]]))
        likely = places[np.argsort(-own[at])[:12]]
        distances = np.abs(places[some, None, :2] - likely[:, :2]).max(-1)
        reach = STRIDE * np.maximum(places[some, None, 2], likely[:, 2])
        found.append(cells.features[at, some[(distances > reach).all(1)]])
    return np.concatenate([*found, np.zeros_like(cells.features[0, :1])])


@dataclass(frozen=True)
class _Patches:
    """The arrays are (objects, patches, ...), in a patch's pixels."""

    features: np.ndarray
    """Of the central cells, whitened."""
    offsets: np.ndarray
    """From each of those cells to the square's centre."""
    sides: np.ndarray
    steps: np.ndarray
    """The photo's pixels for one of the patch's."""

    @classmethod
    def of(
        cls,
        scanner: Scanner,
        cells: Cells,
        data: PreparedData,
        rows: pd.DataFrame,
        squares: np.ndarray,
        random: np.random.Generator,
    ) -> "_Patches":
        shares = (np.arange(_PATCHES) + random.random((len(rows), _PATCHES))) / _PATCHES
        sides = _SIDES[0] * (_SIDES[1] / _SIDES[0]) ** shares
        steps = (squares[:, 2:] / sides)[..., None]
        centres = 3 * STRIDE + CELL_CENTRE + STRIDE * random.random((*sides.shape, 2))
        cut = np.concatenate(
            [squares[:, None, :2] + (_PATCH / 2 - centres) * steps, _PATCH * steps], 2
        )

        def described(photo: tf.Tensor, cut: tf.Tensor) -> tf.Tensor:
            with constant_weights(scanner):
                maps = scanner.features(Pyramid(photo).crops(cut[None], _PATCH))
            flat = tf.reshape(maps[:, _CENTRAL, _CENTRAL], (_PATCHES, -1, scanner.width))
            return tf.cast((flat - cells.mean) @ cells.whitening, tf.float16)

        features = over_photos("Cutting the objects", data, rows, described, cut.astype("float32"))
        axis = np.arange(_CENTRAL.start, _CENTRAL.stop) * STRIDE + CELL_CENTRE
        grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        return cls(np.stack([*features]), centres[:, :, None] - grid, sides, steps)

    def examples(
        self, corrections: np.ndarray, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cells near a chosen object, and their objectness, offset and log side."""
        offsets = (self.offsets + (corrections[:, None, :2] / self.steps)[:, :, None]) / STRIDE
        objectness = np.exp(-np.square(offsets).sum(-1, keepdims=True) / (2 * 0.6**2))
        log_sides = (np.log(self.sides / USUAL_SIDE) + corrections[:, 2:])[..., None, None]
        targets = np.concatenate([objectness, offsets, log_sides + 0 * objectness], axis=-1)
        is_used = (np.abs(offsets).max(-1) < 1.6) & chosen[:, None, None]
        return self.features[is_used], targets[is_used].astype("float32")

    def corrections(self, network: keras.Model, chosen: np.ndarray) -> np.ndarray:
        """For the chosen squares: what to add to x and y in the photo, and to the log side."""
        features = _INPUT_GAIN * self.features[chosen].astype("float32")
        votes = np.reshape(
            network(features.reshape(-1, features.shape[-1])), (*features.shape[:3], 4)
        )
        moves = (votes[..., 1:3] * STRIDE - self.offsets[chosen]) * self.steps[chosen, :, None]
        growth = votes[..., 3:] - np.log(self.sides[chosen] / USUAL_SIDE)[..., None, None]
        weights = np.square(tf.sigmoid(votes[..., :1])) + 1e-12
        return (np.concatenate([moves, growth], -1) * weights).sum((1, 2)) / weights.sum((1, 2))


def _trained(
    examples: tuple[np.ndarray, np.ndarray],
    background: np.ndarray,
    scanner: Scanner,
    steps: int,
    random: np.random.Generator,
) -> keras.Model:
    """From whitened features to objectness, offset and log side. Half of a batch is background."""
    keras.utils.set_random_seed(int(random.integers(2**31)))
    layers = [keras.layers.Dense(scanner.hidden, "relu"), keras.layers.Dense(4)]
    network = keras.Sequential([keras.layers.Dropout(0.3), *layers])
    network.build((None, scanner.width))
    size = _SCHEDULE.batch_size

    def loss(features: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        votes = network(_INPUT_GAIN * tf.cast(features, tf.float32), training=True)
        truth = tf.pad(targets[:, 0], [[0, size]])
        missed = 2 * tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(truth, votes[:, 0]))
        errors = tf.linalg.matvec(tf.abs(votes[:size, 1:] - targets[:, 1:]), [1.0, 1.0, 2.0])
        return missed + tf.reduce_sum(errors * targets[:, 0]) / tf.reduce_sum(targets[:, 0])

    def batch() -> tuple[np.ndarray, np.ndarray]:
        near, far = (random.integers(len(each), size=size) for each in (examples[0], background))
        return np.concatenate([examples[0][near], background[far]]), examples[1][near]

    descend(network.trainable_variables, loss, batch, _SCHEDULE, steps, "Learning to locate")
    return network
