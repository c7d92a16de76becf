"""Training the scan's head on the stored features of tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from app.inference.trained import constant_weights
from app.layers.objects.boxes import overlap
from app.layers.objects.overview import sampled
from app.layers.objects.scanner import BoxHead, BoxScanner
from app.recipes import Schedule
from app.training.building import dtype_policy
from app.training.objects.tiles import CELLS, IGNORED, SIDE, Annotations, Tile, cut_tiles
from app.training.scan.descent import descend
from app.training.scan.photos import each_photo, on_disk, traced
from pipelines.records.prepared import PreparedData

_SCHEDULE = Schedule(epochs=1, batch_size=32, learning_rate=5e-3, weight_decay=0.1, warmup=0.1)
_BOX_WEIGHT = 3.0
_PHOTOS_FOR_PROJECTION, _TILES_FOR_STATISTICS, _TILES_AT_ONCE = 16, 200, 16


@dataclass
class Photos:
    """Whole photos, with the `scanner`'s overview of each computed once by `reader`'s blocks."""

    data: PreparedData
    rows: pd.DataFrame
    scanner: BoxScanner
    reader: keras.Model

    @cached_property
    def annotations(self) -> list[Annotations]:
        return Annotations.of(self.rows)

    @cached_property
    def contexts(self) -> list[np.ndarray]:
        """float16 (1, rows, columns, components). Without an overview, they are empty."""
        if not (overview := self.scanner.overview):
            return [np.zeros((1, 1, 1, 0), "float16")] * len(self.rows)
        projection = overview.projection.numpy()
        return [(each @ projection).astype("float16") for each in self._tokens(self.rows)]

    @property
    def specs(self) -> tuple[tf.TensorSpec, tf.TensorSpec]:
        """Of one photo, and of its context."""
        overview = self.scanner.overview
        pixels = tf.TensorSpec((1, None, None, self.data.shape[2]), tf.uint8)
        return pixels, tf.TensorSpec((1, None, None, overview.components if overview else 0))

    def fit_projection(self) -> None:
        """To the principal components of some photos' tokens, which keeps the tiles small."""
        overview = self.scanner.overview
        assert overview
        some = self._tokens(self.rows.iloc[:_PHOTOS_FOR_PROJECTION])
        tokens = np.concatenate([each.reshape(-1, each.shape[-1]) for each in some])
        tokens -= tokens.mean(0)
        vectors = np.linalg.eigh(tokens.T @ tokens)[1][:, ::-1][:, : overview.components]
        overview.projection.assign(vectors)

    def _tokens(self, rows: pd.DataFrame) -> Iterator[np.ndarray]:
        def tokens(photo: tf.Tensor) -> tf.Tensor:
            assert self.scanner.overview
            with constant_weights(self.reader):
                return self.scanner.overview.tokens(photo, self.reader)

        run, source = traced(tokens, self.specs[0]), self.data.whole_photos
        return each_photo("Overviews", source, self.data.shape[2], rows, lambda _, p: run(p[None]))


def fit_head(
    photos: Photos, tiles: list[list[Tile]], steps: int, policy: str, random: np.random.Generator
) -> None:
    """Set the weights of the scanner's head."""
    stored, head = _stored(photos, tiles), photos.scanner.head
    sample = stored["cells"][:: max(len(stored) // _TILES_FOR_STATISTICS, 1)].astype("float32")
    mean, gain = sample.mean((0, 1, 2)), 1 / (sample.std((0, 1, 2)) + 1e-2)
    keras.utils.set_random_seed(int(random.integers(2**31)))
    with dtype_policy("float32" if policy == "mixed_float16" else policy):  # it has no loss scale
        working = BoxHead(head.classes, head.hidden, head.depth)
    working.build((None, None, None, len(mean)))
    dropout = 0.25 if photos.scanner.overview else 0.1

    def loss(cells: tf.Tensor, targets: tf.Tensor, gains: tf.Tensor) -> tf.Tensor:
        corners, logits = working((tf.cast(cells, tf.float32) - mean) * gains)
        return detection_loss(corners, logits, targets)

    def batch() -> tuple[np.ndarray, ...]:
        rows = stored[random.integers(len(stored), size=_SCHEDULE.batch_size)]
        kept = random.random((len(rows), 1, 1, len(mean))) > dropout
        return rows["cells"], rows["targets"], (kept * gain / (1 - dropout)).astype("float32")

    descend(working.trainable_variables, loss, batch, _SCHEDULE, steps, "Learning to locate")
    kernel, bias, *others = working.get_weights()  # the standardisation folds into the first layer
    kernel = kernel * gain[:, None]
    head.set_weights([kernel, bias - mean @ kernel[0, 0], *others])


def detection_loss(corners: tf.Tensor, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The quality focal loss (Li et al. 2020) of all points, and the boxes' generalized overlap.

    A point's target is its weight times its box's overlap, so that the best box ranks first.
    """
    targets = tf.reshape(targets, (-1, 6))
    logits, labels = tf.reshape(logits, (-1, logits.shape[-1])), tf.cast(targets[:, 5], tf.int32)
    own = tf.where(labels >= 0)
    boxes, truth = tf.gather_nd(tf.reshape(corners, (-1, 4)), own), tf.gather_nd(targets, own)
    quality = tf.stop_gradient(truth[:, 4] * overlap(boxes, truth[:, :4]))
    places = tf.concat([own, tf.cast(truth[:, 5:], tf.int64)], axis=1)
    wanted = tf.scatter_nd(places, quality, logits.shape)
    errors = tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits)
    errors *= 4 * tf.square(tf.sigmoid(logits) - wanted)
    missed = tf.reduce_sum(errors * tf.cast(labels != IGNORED, tf.float32)[:, None])
    misplaced = tf.reduce_sum(quality * (1 - overlap(boxes, truth[:, :4], generalized=True)))
    return (missed + _BOX_WEIGHT * misplaced) / tf.maximum(tf.reduce_sum(quality), 1)


def _stored(photos: Photos, tiles: list[list[Tile]]) -> np.ndarray:
    """A record for each tile, with its `cells` and its `targets`."""
    scanner, contexts, channels = photos.scanner, photos.contexts, photos.data.shape[2]

    def described(
        pixels: tf.Tensor, context: tf.Tensor, centres: tf.Tensor, steps: tf.Tensor
    ) -> tf.Tensor:
        with constant_weights(scanner.backbone):
            cells = scanner.features(pixels)
        if scanner.overview:
            around = tf.map_fn(
                lambda at: sampled(context, at[0][0], at[0][1], at[1])[0],
                (centres, steps),
                fn_output_signature=tf.float32,
            )
            cells = tf.concat([cells, around], axis=-1)
        return tf.cast(cells, tf.float16)

    specs = [tf.TensorSpec((None, *shape)) for shape in ((2, CELLS), (2,))]
    squares = tf.TensorSpec((None, SIDE, SIDE, channels), tf.uint8)
    run = traced(described, squares, photos.specs[1], *specs)
    width = scanner.width + contexts[0].shape[-1]
    row = np.dtype(
        [("cells", "f2", (CELLS, CELLS, width)), ("targets", "f4", (CELLS, CELLS, 4, 6))]
    )
    used = np.flatnonzero([*map(len, tiles)])

    def work(position: int, pixels: np.ndarray) -> np.ndarray:
        own, photo = tiles[at := used[position]], photos.annotations[at]
        cut, records = cut_tiles(own, pixels, photo.size), np.empty(len(own), row)
        centres = np.array([tile.cell_centres(photo.size) for tile in own])
        steps = np.array([(tile.window[2:] - tile.window[:2]) / CELLS / photo.size for tile in own])
        for start in range(0, len(own), _TILES_AT_ONCE):
            part = slice(start, start + _TILES_AT_ONCE)
            squares = np.array([*islice(cut, _TILES_AT_ONCE)])
            records["cells"][part] = run(squares, contexts[at], centres[part], steps[part])
            records["targets"][part] = [tile.targets(photo) for tile in own[part]]
        return records

    rows = photos.rows.iloc[used]
    return on_disk(each_photo("Cutting tiles", photos.data.whole_photos, channels, rows, work))
