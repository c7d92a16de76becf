"""What models answer for the same images at every scale."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from app.evaluation.answers import Answers
from app.evaluation.selection import Images
from app.models import for_inference
from pipelines.batches import ordered_batches
from pipelines.prepared import PreparedData
from pipelines.progress import track
from pipelines.records import RecordSet
from pipelines.settings import Shape

Classify = Callable[[np.ndarray], np.ndarray]
"""From uint8 images (n, height, width, channels) to probabilities (n, classes)."""

VOTE = "vote"
_PIXELS_PER_BATCH = 256 * 32 * 32


@dataclass(frozen=True)
class Candidate:
    """A model to score, with the data prepared at its input shape."""

    name: str
    classify: Classify
    data: PreparedData
    parameters: int | None = None
    history: pd.DataFrame | None = None


def classifier(model: keras.Model) -> Classify:
    """One of this product's models as a function, traced once for every batch size."""
    use_full_precision()
    folded = for_inference(model, batch_size_for(model.input_shape[1:]))

    @tf.function(input_signature=[tf.TensorSpec(model.input_shape, tf.uint8)], autograph=False)
    def forward(images: tf.Tensor) -> tf.Tensor:
        return folded(tf.cast(images, tf.float32), training=False)

    return lambda images: forward(images).numpy()


def use_full_precision() -> None:
    """On recent GPUs TensorFlow would otherwise round float32 products to 10 bits."""
    tf.config.experimental.enable_tensor_float_32_execution(False)


def mean_accuracy(model: keras.Model, record_sets: dict[int, RecordSet]) -> float:
    """Accuracy over all the scaled copies of a split."""
    classify = classifier(model)
    correct = 0
    for records in record_sets.values():
        for batch in _read(records, batch_size_for(records.image_shape)):
            correct += int(np.sum(classify(batch["image"]).argmax(1) == batch["label"]))
    return correct / sum(records.count for records in record_sets.values())


def batch_size_for(shape: Shape) -> int:
    """A batch holds about as many pixels, and so needs as much memory, at any input size."""
    return int(np.clip(_PIXELS_PER_BATCH // (shape[0] * shape[1]), 1, 256))


def list_images(records: RecordSet) -> pd.DataFrame:
    """The `source`, `label` and `digest` of each image, in the records' order."""
    columns: dict[str, list] = {"source": [], "label": [], "digest": []}
    for batch in _read(records, batch_size_for(records.image_shape)):
        columns["label"].extend(batch["label"])
        for text in ("source", "digest"):
            columns[text].extend(cell.decode() for cell in batch[text])
    return pd.DataFrame(columns)


def predict(
    candidates: Sequence[Candidate], images: Images, protocol: str, vote: bool = False
) -> list[Answers]:
    """Each candidate's answers and, last, those of their mean probabilities if `vote` is set.

    The models advance together, so only one batch of probabilities is ever held.
    """
    record_sets = [candidate.data.scaled(images.split, protocol) for candidate in candidates]
    scales = tuple(record_sets[0])
    names = [candidate.name for candidate in candidates] + [VOTE] * vote
    shape = (len(names), len(scales), len(images.labels))
    predicted, probability = np.empty(shape, np.int32), np.empty(shape, np.float32)
    seconds = np.zeros(len(candidates))

    for candidate in candidates:  # Tracing is no part of a model's cost.
        candidate.classify(np.zeros((1, *candidate.data.shape), np.uint8))
    with track(f"Scoring {protocol}", len(scales) * len(images.labels)) as advance:
        for row, scale in enumerate(scales):
            done = 0
            for batches in _in_step([records[scale] for records in record_sets], images.chosen):
                outputs = []
                for index, (candidate, batch) in enumerate(zip(candidates, batches, strict=True)):
                    started = time.perf_counter()
                    outputs.append(candidate.classify(batch))
                    seconds[index] += time.perf_counter() - started
                if vote:
                    outputs.append(np.mean(outputs, axis=0))
                span = slice(done, done := done + len(batches[0]))
                predicted[:, row, span] = np.argmax(outputs, axis=-1)
                probability[:, row, span] = np.max(outputs, axis=-1)
                advance(len(batches[0]))

    costs = [*seconds, seconds.sum()]
    return [
        Answers(name, protocol, scales, images.labels, predicted[i], probability[i], costs[i])
        for i, name in enumerate(names)
    ]


def pixels_of(records: RecordSet, positions: Sequence[int]) -> np.ndarray:
    """A few images of a record set, by their positions in it. No others are parsed."""
    found: dict[int, bytes] = {}
    size = batch_size_for(records.image_shape)
    needed = tf.data.TFRecordDataset(records.paths).take(max(positions) + 1).batch(size)
    for number, batch in enumerate(needed):
        found |= {at: batch.numpy()[at % size] for at in positions if at // size == number}
    return records.parse(tf.constant([found[at] for at in positions]))["image"].numpy()


def _read(records: RecordSet, batch_size: int) -> Iterator[dict[str, np.ndarray]]:
    return ordered_batches(records, batch_size).as_numpy_iterator()


def _in_step(record_sets: Sequence[RecordSet], chosen: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Batches of the same chosen images from each record set."""
    size = min(batch_size_for(records.image_shape) for records in record_sets)
    streams = [_read(records, size) for records in record_sets]
    for start, *batches in zip(range(0, len(chosen), size), *streams, strict=True):
        keep = chosen[start : start + size]
        if keep.any():
            yield [batch["image"][keep] for batch in batches]
