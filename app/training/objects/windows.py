"""The scan's proposals as labelled windows, and the small network that learns to read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from app.inference.trained import constant_weights
from app.layers.objects.boxes import as_squares, overlap
from app.layers.objects.scanner import MOST_OBJECTS
from app.models import ImageClassifier
from app.models.scan import small_windows, window_classifier
from app.training.checkpoints import History
from app.training.objects.scanner import Photos
from app.training.objects.tiles import BACKGROUND, IGNORED, Annotations
from app.training.scan.augmentation import allowed_flips, augmented
from app.training.scan.photos import each_photo, on_disk, traced
from app.training.scan.pooling import Scored
from app.training.scan.window_trainer import FROM_SCRATCH, Views, WindowTrainer

SPANS = (0.6,)
_FOUND, _UNRELATED = 0.5, 0.3
"""Overlaps with a labelled box."""
_SPARE = 20
"""A training photo gives this many proposals more than twice its objects."""


@dataclass(frozen=True)
class Proposals:
    """A row for each box."""

    crops: np.ndarray
    photos: np.ndarray
    """The position of its photo."""
    boxes: np.ndarray
    """In the photo's pixels."""
    logits: np.ndarray
    """The scan's, by class. NaN for a labelled box."""
    labels: np.ndarray
    """A class, `BACKGROUND` or `IGNORED`."""
    overlaps: np.ndarray
    """With the labelled box that it overlaps most."""

    @classmethod
    def of(cls, photos: Photos, floor: float, count: int | None = None) -> "Proposals":
        """Of all photos. For training, of the first `count`, and with their labelled boxes."""
        scanner, windows = photos.scanner, small_windows(2**31 - 1)

        def proposed(
            photo: tf.Tensor, context: tf.Tensor, truth: tf.Tensor, most: tf.Tensor
        ) -> list[tf.Tensor]:
            with constant_weights(scanner):
                found = scanner(photo, context if scanner.overview else None, floor=floor)
            is_found = found["is_found"][0, :, 0] > 0
            boxes, logits = (found[name][0][is_found][:most] for name in ("boxes", "logits"))
            size = tf.cast(tf.tile(tf.shape(photo)[2:0:-1], [2]), tf.float32)
            boxes = tf.concat([boxes, truth * size], axis=0)
            squares = tf.pad(as_squares(boxes), [[0, 1], [0, 0]])  # a loop needs one or more
            crops = tf.round(windows.crops(photo, squares[None]))[:-1]
            return [tf.cast(crops, tf.uint8), boxes / size, logits]

        run = traced(proposed, *photos.specs, tf.TensorSpec((None, 4)), tf.TensorSpec((), tf.int32))
        contexts, others = photos.contexts, []

        def work(at: int, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
            photo = photos.annotations[at]
            size = np.tile(photo.size, 2)
            truth = photo.boxes[(photo.labels >= 0) & (count is not None)]
            most = MOST_OBJECTS if count is None else _SPARE + 2 * len(truth)
            crops, shares, logits = run(pixels[None], contexts[at], truth / size, most)
            logits = np.pad(logits, ((0, len(truth)), (0, 0)), constant_values=np.nan)
            return (
                crops,
                np.full(len(crops), at),
                shares * size,
                logits,
                *labelled(shares * size, photo),
            )

        def crops() -> Iterator[np.ndarray]:
            data, rows = photos.data, photos.rows.iloc[:count]
            for own, *rest in each_photo("Scanning", data.whole_photos, data.shape[2], rows, work):
                others.append(rest)
                yield own

        return cls(on_disk(crops()), *map(np.concatenate, zip(*others, strict=True)))


def labelled(boxes: np.ndarray, photo: Annotations) -> tuple[np.ndarray, np.ndarray]:
    """Each box's label, and its largest overlap with an object."""
    is_object, regions = photo.labels >= 0, photo.boxes[photo.labels == IGNORED]
    pair = (boxes[:, None].astype("float32"), photo.boxes[is_object][None].astype("float32"))
    overlaps = np.pad(overlap(*pair), ((0, 0), (0, 1)))
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    in_region = ((centres >= regions[:, :2]) & (centres <= regions[:, 2:])).all(2).any(1)
    nearest = np.append(photo.labels[is_object], BACKGROUND)[overlaps.argmax(1)]
    others = np.where(in_region, IGNORED, BACKGROUND)
    return np.where(overlaps.max(1) >= _FOUND, nearest, others), overlaps.max(1)


def drawn_windows(
    proposals: Proposals,
    probabilities: np.ndarray | None,
    size: tuple[int, int],
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """An epoch's positions and labels. Half are objects. Hard windows are drawn more often."""
    labels = 1 + proposals.labels
    is_object, is_empty = labels > 0, (labels == 0) & (proposals.overlaps < _UNRELATED)
    wrong = np.zeros(len(labels))
    if probabilities is not None:
        wrong = 1 - probabilities[np.arange(len(labels)), labels.clip(0)]
    objects = is_object * (1 + wrong) / np.sqrt(np.bincount(labels.clip(0))[labels.clip(0)])
    scores = np.nan_to_num(1 / (1 + np.exp(-proposals.logits.max(1))))
    empty = is_empty * (wrong + scores**2 + 0.005) if is_empty.any() else objects
    half = (size[0], size[1] // 2)
    positions = np.hstack([random.choice(len(w), half, p=w / w.sum()) for w in (objects, empty)])
    return positions, labels[positions]


def fit_classifier(
    train: Proposals,
    validation: Proposals,
    photos: Photos,
    kind: str,
    steps: int,
    mirror: bool | None,
    seed: int,
    policy: str,
    folder: Path | None,
) -> tuple[ImageClassifier, np.ndarray, History]:
    """The network, its logits for the `validation` windows, and its epochs.

    With `mirror` None, the windows decide on that.
    """
    data, windows = photos.data, small_windows(MOST_OBJECTS, SPANS)
    flips, given = (bool(mirror), False), np.flatnonzero(np.isnan(train.logits[:, 0]))
    if mirror is None:
        flips = allowed_flips(
            lambda at: train.crops[given[at]], train.labels[given], data.class_names
        )
    build = partial(window_classifier, kind, data.shape[2], len(data.class_names))
    views = Views(windows.windows, partial(augmented, windows, flips))
    trainer = WindowTrainer(build, train.crops, views, partial(drawn_windows, train), seed, policy)

    is_empty = not len(validation.labels)  # the scan has proposed nothing in those photos

    def validate() -> dict[str, float]:
        if is_empty:
            return {"val_loss": 0.0, "val_accuracy": 0.0}
        scored = Scored(trainer.logits(validation.crops), 1 + validation.labels.clip(BACKGROUND))
        return {"val_loss": scored.loss, "val_accuracy": scored.accuracy}

    history = trainer.fit(FROM_SCRATCH, steps, validate, data, folder)
    none = np.zeros((0, trainer.model.classes), "float32")
    return trainer.model, none if is_empty else trainer.logits(validation.crops), history
