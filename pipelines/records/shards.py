"""Sharded TFRecords of raw pixels: their format, and the checks on a stored set."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from math import ceil, prod
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from pydantic import TypeAdapter

from pipelines.atomic import atomic_file, write_text
from pipelines.examples import RECORDED, Batch
from pipelines.settings import Shape

DATASET_NAME = "images"
SHARD_BYTES = 32 * 2**20
INDEX_SUFFIX = ".shards.json"

_LISTS = {"string": "bytes_list", "int64": "int64_list", "float32": "float_list"}


class DamagedRecordsError(Exception):
    """A stored set is not as it was written. The message names the file."""


@dataclass(frozen=True)
class Shard:
    name: str
    count: int
    sha256: str


@dataclass(frozen=True)
class RecordSet:
    """One split at one scale."""

    folder: Path
    name: str
    shards: tuple[Shard, ...]
    image_shape: Shape
    class_counts: tuple[int, ...]
    fields: tuple[str, ...]

    @property
    def count(self) -> int:
        return sum(self.class_counts)

    @property
    def paths(self) -> list[str]:
        return [str(self.folder / shard.name) for shard in self.shards]

    def parse(self, serialized: tf.Tensor) -> Batch:
        features = {
            name: tf.io.FixedLenFeature(RECORDED[name].shape, RECORDED[name].dtype)
            for name in self.fields
        }
        features["image"] = tf.io.FixedLenFeature((), tf.string)
        batch = tf.io.parse_example(serialized, features)
        pixels = tf.io.decode_raw(batch["image"], tf.uint8)
        return batch | {"image": tf.reshape(pixels, (-1, *self.image_shape))}

    def images_at(self, positions: Sequence[int]) -> np.ndarray:
        """A few images. No others are parsed."""
        found: dict[int, bytes] = {}
        size = max(2**20 // prod(self.image_shape), 1)
        needed = tf.data.TFRecordDataset(self.paths).take(max(positions) + 1).batch(size)
        for number, batch in enumerate(needed):
            found |= {at: batch.numpy()[at % size] for at in positions if at // size == number}
        return self.parse(tf.constant([found[at] for at in positions]))["image"].numpy()


@contextmanager
def reading_records() -> Iterator[None]:
    """Explain records that were deleted or overwritten after they had been checked."""
    try:
        yield
    except (tf.errors.NotFoundError, tf.errors.DataLossError) as error:
        if isinstance(error, tf.errors.NotFoundError) and ".tfrecord" not in error.message:
            raise
        raise OSError(
            "Records were deleted from the cache, or damaged, while they were in use. Repeat the "
            "command to rebuild them, with --resume if it trains."
        ) from error


def recorded_fields(examples: pd.DataFrame) -> tuple[str, ...]:
    return tuple(name for name in RECORDED if name in examples)


def read_index(folder: Path, name: str) -> tuple[Shard, ...]:
    """The shards of a finished set. Raises `FileNotFoundError` if it was never finished."""
    index = folder / (name + INDEX_SUFFIX)
    try:
        return TypeAdapter(tuple[Shard, ...]).validate_json(index.read_bytes())
    except ValueError as error:
        raise DamagedRecordsError(f"{index} is damaged") from error


def verified_shards(folder: Path, name: str, count: int) -> tuple[Shard, ...]:
    """Like `read_index`, after checking the count and every byte.

    TensorFlow itself reads a shard that was cut between two records without complaint.
    """
    shards = read_index(folder, name)
    if (listed := sum(shard.count for shard in shards)) != count:
        raise DamagedRecordsError(
            f"{folder / (name + INDEX_SUFFIX)} lists {listed:,} images instead of {count:,}"
        )
    for shard in shards:
        path = folder / shard.name
        if not path.is_file():
            raise DamagedRecordsError(f"The shard {path} is missing")
        if file_sha256(path) != shard.sha256:
            raise DamagedRecordsError(f"The shard {path} is damaged")
    return shards


def write_sets(
    folder: Path,
    names: Sequence[str],
    shape: Shape,
    examples: pd.DataFrame,
    images: Iterator[Sequence[np.ndarray]],
) -> None:
    """Write several sets side by side: `images` yields, for each row, one image per name.

    A set's index is written last, so a set without one is unfinished.
    """
    per_shard = max(SHARD_BYTES // prod(shape), 1)
    total = ceil(len(examples) / per_shard)
    fields = recorded_fields(examples)
    rows = zip(*(examples[name] for name in fields), images, strict=True)
    shards: dict[str, list[Shard]] = {name: [] for name in names}
    for number in range(total):
        paths = [folder / f"{DATASET_NAME}-{n}.tfrecord-{number:05}-of-{total:05}" for n in names]
        count = _write_shards(paths, fields, itertools.islice(rows, per_shard))
        for name, path in zip(names, paths, strict=True):
            shards[name].append(Shard(path.name, count, file_sha256(path)))
    for name in names:
        index = json.dumps([asdict(shard) for shard in shards[name]], indent=2)
        write_text(folder / (name + INDEX_SUFFIX), index)


def _write_shards(paths: Sequence[Path], fields: Sequence[str], rows: Iterator[tuple]) -> int:
    example = tf.train.Example()
    feature = example.features.feature
    pixels = feature["image"].bytes_list.value
    slots = [getattr(feature[name], _LISTS[RECORDED[name].dtype]).value for name in fields]
    count = 0
    try:
        with ExitStack() as stack:
            scratches = [stack.enter_context(atomic_file(path)) for path in paths]
            writers = [stack.enter_context(tf.io.TFRecordWriter(str(path))) for path in scratches]
            for *values, images in rows:
                for slot, value in zip(slots, values, strict=True):
                    slot[:] = _as_list(value)
                for writer, image in zip(writers, images, strict=True):
                    pixels[:] = [image.tobytes()]
                    # A rebuilt shard must have the same bytes, for those who are reading it.
                    writer.write(example.SerializeToString(deterministic=True))
                count += 1
    except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
        raise OSError(error.message) from error
    return count


def _as_list(value: str | int | tuple) -> Sequence:
    if isinstance(value, str):
        return [value.encode()]
    return value if isinstance(value, tuple) else [value]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
