"""From photos to a frozen reader's stored features, a chunk at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice
from math import prod

import numpy as np
import tensorflow as tf

from app.layers.gradient_histograms import GradientHistograms
from app.training.rows import Encoder, RowFormat
from app.training.second_looks import BATCH
from app.training.stored_views import Views
from pipelines.augment.transforms import DRAWS, augmented
from pipelines.examples import Batch
from pipelines.records.record_set import RecordSet
from pipelines.settings import Augmentation
from pipelines.sources.source import DECODERS
from pipelines.thumbnails import BASELINE_SIDE, thumbnails
from scaleproof.shapes import Shape

_CHUNK_BYTES, _LARGEST_CHUNK = 2**28, 1024
"""The pixels that a chunk may hold in memory, and its views."""


@dataclass(frozen=True)
class FeaturePass:
    """A view's entry depends on nothing else in its chunk, and nothing is written.

    So any process that sees the photos may compute any chunk, and may repeat one.
    """

    records: RecordSet
    shape: Shape
    """The reader's input."""
    augmentation: Augmentation
    encode: Encoder
    format: RowFormat

    def chunks(self, views: Views) -> list[Views]:
        """In the order of the digests, which puts a photo's views and its backdrop together."""
        digests = self.records.rows["digest"].to_numpy(str)[views.positions]
        order = np.lexsort((views.positions, digests))
        size = _CHUNK_BYTES // (prod(self.records.image_shape) + 4 * prod(self.shape))
        size = max(min(size, _LARGEST_CHUNK) // BATCH, 1) * BATCH
        return [views.only(order[start : start + size]) for start in range(0, len(order), size)]

    def entries(self, chunk: Views) -> np.ndarray:
        records, count = self.records, len(chunk.keys)
        needed = [*dict.fromkeys([*chunk.positions.tolist(), *chunk.backdrops.tolist()])]
        images = dict(zip(needed, records.images_at(np.array(needed)), strict=True))
        boxes = records.columns(chunk.positions) if "photo_extent" in records.fields else {}
        boxes = {name: boxes[name] for name in boxes.keys() & {"box", "photo_extent"}}
        facts = records.image_shape, self.shape, bool(boxes)
        settings = {False: Augmentation(), True: self.augmentation}
        transforms = {kind: _transform(*facts, settings[kind]) for kind in {*chunk.is_augmented}}

        def shown(at: int) -> Batch:
            example = {name: values[at] for name, values in boxes.items()}
            example |= {"image": images[chunk.positions[at]], "draws": chunk.draws[at]}
            example["backdrop"] = images[chunk.backdrops[at]]
            return transforms[chunk.is_augmented[at]](example)

        def encoded(own: list[Batch]) -> np.ndarray:
            batch = {name: np.concatenate([each[name] for each in own]) for name in own[0]}
            batch["histograms"] = _histograms(self.shape)(pixels := tf.constant(batch["image"]))
            return self.format.packed(self.encode(pixels), batch)

        # A second batch uses the cores that the first leaves idle between its operations.
        with ThreadPoolExecutor(DECODERS) as pool, ThreadPoolExecutor(2) as encoders:
            examples = pool.map(shown, range(count))
            batches = iter(lambda: [*islice(examples, BATCH)], [])
            first = encoded(next(batches))  # alone, since tracing is not safe among threads
            return np.concatenate([first, *encoders.map(encoded, batches)])


@cache
def _transform(
    stored: Shape, shape: Shape, has_boxes: bool, settings: Augmentation
) -> Callable[[Batch], Batch]:
    """From one example and its `draws` to a batch of its view. Threads may share it."""

    def transform(example: Batch) -> Batch:
        batch = {name: values[None] for name, values in example.items()}
        batch = augmented(batch, shape[:2], settings, tf.transpose(batch["draws"]))
        seen = {name: batch[name] for name in batch.keys() & {"image", "bounds"}}
        return seen | {"thumbnail": tf.cast(tf.round(batch["image"]), tf.uint8)}

    specs = dict.fromkeys(("image", "backdrop"), tf.TensorSpec(stored, tf.uint8))
    specs |= dict.fromkeys(("box", "photo_extent") * has_boxes, tf.TensorSpec((4,)))
    specs["draws"] = tf.TensorSpec((DRAWS,))
    graph = tf.function(transform, autograph=False).get_concrete_function(specs)

    def run(example: Batch) -> Batch:
        with tf.device("CPU"):
            seen = graph({name: tf.constant(values) for name, values in example.items()})
        seen = {name: np.asarray(values) for name, values in seen.items()}
        return seen | {"thumbnail": thumbnails(seen["thumbnail"], BASELINE_SIDE)}

    return run


@cache
def _histograms(shape: Shape) -> Encoder:
    signature = [tf.TensorSpec((None, *shape))]
    return tf.function(GradientHistograms().call, input_signature=signature, autograph=False)
