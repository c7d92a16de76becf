"""The scanner and the two readers that can follow it, each trained into a whole model."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from app.inference.trained import constant_weights
from app.layers.looks.attention_pooling import AttentionPooling
from app.layers.looks.first_look import FirstLook
from app.layers.scan.classifier import ScanningClassifier
from app.layers.scan.scanner import Scanner
from app.layers.scan.windows import ScanWindows
from app.models import ImageClassifier
from app.models.scan import small_windows, window_classifier, window_head
from app.recipes import Schedule
from app.recipes.scan import ScanSettings
from app.training.devices import Execution
from app.training.scan.augmentation import allowed_flips, augmented
from app.training.scan.instances import Bags, drawn_windows
from app.training.scan.photos import MOST_SCANNED, judged_on, on_disk, over_photos
from app.training.scan.pooling import Scored, fitted_pooling
from app.training.scan.window_trainer import FROM_SCRATCH, Views, WindowTrainer
from app.training.transfer import copy_known_classes
from app.training.variables import copy_values
from pipelines.records.prepared import PreparedData
from pipelines.splits.folds import balanced_sample

_LINEAR = Schedule(8, 64, learning_rate=3e-3, weight_decay=0.5)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    model: ScanningClassifier
    validation: Scored
    history: list[dict[str, float]]


@dataclass
class Readers:
    """Trains readers on one scanner's windows, with their checkpoints in `folder`."""

    scanner: Scanner
    margins: np.ndarray
    data: PreparedData
    settings: ScanSettings
    execution: Execution
    seed: int
    folder: Path | None = None
    mirror: bool | None = None
    """None lets the windows decide."""

    def small(self, earlier: tuple[ScanningClassifier, list[str]] | None = None) -> Trained:
        """A network from scratch, or from an `earlier` model's, whose class names come with it."""
        kind, windows = self.settings.scan_reader, small_windows(self.scanner.count)
        train, validation = self._crops

        def build() -> ImageClassifier:
            return window_classifier(kind, self.data.shape[2], len(self.data.class_names))

        def warm_start(model: ImageClassifier) -> None:
            if earlier and _shapes(earlier[0].reader) == _shapes(model.reader):
                copy_values(earlier[0].reader.weights, model.reader.weights)
                names = [(None, *each) for each in (earlier[1], self.data.class_names)]
                copy_known_classes(earlier[0].head.classifier, model.head.classifier, *names)

        flips = (bool(self.mirror), False)
        if self.mirror is None:
            flips = allowed_flips(train.likeliest, train.labels, self.data.class_names)
        views = Views(windows.windows, partial(augmented, windows, flips))
        steps = min(7 * len(train.labels), 2200 + len(train.labels))
        steps = self.settings.scan_steps or int(np.clip(steps, 800, 20_000))
        _log.info("Training a small network on %s windows.", f"{train.scores.size:,}")
        return self._fit("small", build, warm_start, windows, views, train, validation, steps)

    def on_backbone(
        self, reader: keras.Model, working: keras.Model, grid: tuple[int, int], count: int = 4
    ) -> Trained:
        """A linear layer on a frozen `reader`, for the `count` best squares.

        `working` is that reader in the precision of training.
        """
        side = reader.input_shape[1]
        windows = ScanWindows(count, 1.6, side, side, name="windows")
        keras.utils.set_random_seed(self.seed)
        # Untrained, it gives the mean token and the class token.
        pooling = AttentionPooling(grid, (1,), name="pooling")
        width = pooling(keras.KerasTensor(reader.output_shape))[0].shape[-1]

        def described(photo: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
            return pooling(working(windows(photo, squares[None]), training=False))[0]

        def featured(rows: pd.DataFrame, bags: Bags) -> Bags:
            first = {
                name: getattr(bags, name)[:, : windows.count] for name in ("scores", "responses")
            }
            values = over_photos("Reading the windows", self.data, rows, described, bags.squares)
            return replace(bags, values=np.stack([*values]), **first)

        def build() -> ImageClassifier:
            normalize = keras.layers.BatchNormalization(momentum=0.9, center=False, scale=False)
            hidden = [normalize, keras.layers.Dropout(0.5), keras.layers.Rescaling(0.3)]
            identity = keras.Sequential([keras.Input((width,)), keras.layers.Identity()])
            return ImageClassifier(identity, window_head(len(self.data.class_names), hidden))

        train, validation = map(featured, self._rows, self._crops)
        views, steps = Views(tf.identity, lambda values, _: values), 400 + len(train.labels)
        _log.info("Training a linear layer on the backbone's features of the windows.")
        trained = self._fit("backbone", build, id, windows, views, train, validation, steps)
        head = trained.model.head.replace(pooling=pooling)
        return replace(trained, model=trained.model.replace(reader=reader, head=head))

    def _fit(
        self,
        name: str,
        build: Callable[[], ImageClassifier],
        warm_start: Callable[[ImageClassifier], object],
        windows: ScanWindows,
        views: Views,
        train: Bags,
        validation: Bags,
        steps: int,
    ) -> Trained:
        values, draw = (
            train.values.reshape(-1, *train.values.shape[2:]),
            partial(drawn_windows, train),
        )
        trainer = WindowTrainer(build, values, views, draw, self.seed, self.execution.policy)
        warm_start(model := trainer.model)
        usual = float(np.median(train.scores[:, 0]))

        def pooled() -> tuple[keras.Layer, Scored]:
            logits = trainer.logits(validation.values)
            return fitted_pooling(logits, validation.scores, validation.labels, usual, self.margins)

        def validate() -> dict[str, float]:
            scored = pooled()[1]
            return {"val_loss": scored.loss, "val_accuracy": scored.accuracy}

        schedule, folder = (
            FROM_SCRATCH if name == "small" else _LINEAR,
            self.folder and self.folder / name,
        )
        history = trainer.fit(schedule, steps, validate, self.data, folder)
        pooling, scored = pooled()
        first_look = FirstLook(self.data.shape[:2], self.data.fit, name="first_look")
        best = train.squares[np.arange(len(train.labels)), train.prior.argmax(1), 2]
        parts = (model.reader, model.head, first_look, self.scanner, windows, pooling)
        whole = ScanningClassifier(*parts, usual_side=float(np.median(best)), name="robust")
        return Trained(whole, scored, history)

    @property
    def _rows(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        train, validation = self.data.shuffled_train, self.data.rows("validation")
        return train[balanced_sample(train, MOST_SCANNED)], validation.iloc[judged_on(self.data)]

    @cached_property
    def _crops(self) -> list[Bags]:
        """Of the training and the validation photos. The crops are mapped from a nameless file."""
        windows = small_windows(self.scanner.count)

        def scanned(photo: tf.Tensor, label: tf.Tensor) -> list[tf.Tensor]:
            with constant_weights(self.scanner):
                found = self.scanner(photo)
            crops = tf.cast(tf.round(windows.crops(photo, found["squares"])), tf.uint8)
            return [crops, found["squares"][0], found["scores"][0], found["responses"][0, :, label]]

        rows = pd.concat(self._rows)
        labels = rows["label"].to_numpy()
        others: list[list[np.ndarray]] = []

        def crops() -> Iterator[np.ndarray]:
            for own, *rest in over_photos("Scanning", self.data, rows, scanned, labels):
                others.append(rest)
                yield own[None]

        values = on_disk(crops())
        arrays, count = (
            [values, *map(np.stack, zip(*others, strict=True)), labels],
            len(self._rows[0]),
        )
        return [
            Bags(*(each[part] for each in arrays)) for part in (slice(count), slice(count, None))
        ]


def _shapes(model: keras.Model) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in model.weights]
