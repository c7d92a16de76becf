"""Sharded TFRecords of raw pixels: their format, and the checks on a stored set."""

import hashlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import ceil, prod
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.atomic import atomic_file, write_text
from pipelines.examples import RECORDED, Batch
from scaleproof.shapes import Shape

DATASET_NAME = "images"
SHARD_BYTES = 32 * 2**20
INDEX_SUFFIX = ".shards.json"

_LISTS = {"string": "bytes_list", "int64": "int64_list", "float32": "float_list"}
_log = logging.getLogger(__name__)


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

    def serialized(self, positions: np.ndarray | None = None) -> tf.data.Dataset:
        """The unparsed records in order: all of them, or those at these positions."""
        records = tf.data.TFRecordDataset(self.paths)
        records = records.apply(tf.data.experimental.assert_cardinality(self.count))
        if positions is None:
            return records
        mask = tf.data.Dataset.from_tensor_slices(np.bincount(positions) > 0)
        chosen = tf.data.Dataset.zip(mask, records).filter(lambda keep, _: keep)
        return chosen.map(lambda _, record: record)

    def images_at(self, positions: Sequence[int]) -> np.ndarray:
        """A few images. No others are parsed."""
        distinct, order = np.unique(positions, return_inverse=True)
        (batch,) = self.serialized(distinct).batch(len(distinct))
        return self.parse(batch)["image"].numpy()[order]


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


def read_index(index: Path) -> tuple[Shard, ...]:
    """The shards that a set's index lists, or none if the index is damaged."""
    try:
        return msgspec.json.decode(index.read_bytes(), type=tuple[Shard, ...])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ()


def verified_shards(folder: Path, name: str, count: int) -> tuple[Shard, ...]:
    """A set's shards, after checking its count and every byte, or none if it has to be built.

    TensorFlow itself reads a shard that was cut between two records without complaint.
    """
    if not (index := folder / (name + INDEX_SUFFIX)).exists():
        return ()
    shards = read_index(index)
    if sum(shard.count for shard in shards) != count:
        _log.warning("%s is damaged: it should list %d images. Rebuilding it.", index, count)
        return ()
    for shard in shards:
        if not (path := folder / shard.name).is_file() or file_sha256(path) != shard.sha256:
            _log.warning("The shard %s is missing or damaged. Rebuilding it.", path)
            return ()
    return shards


def write_sets(
    folder: Path,
    names: Sequence[str],
    shape: Shape,
    examples: pd.DataFrame,
    images: Iterator[Sequence[np.ndarray]],
    advance: Callable[[int], None],
) -> dict[str, tuple[Shard, ...]]:
    """Write several sets side by side: `images` yields, for each row, one image per name.

    A set's index is written last, so a set without one is unfinished.
    """
    per_shard = max(SHARD_BYTES // prod(shape), 1)
    total = ceil(len(examples) / per_shard)
    fields = recorded_fields(examples)
    rows = zip(*(examples[name] for name in fields), images, strict=True)
    shards: dict[str, tuple[Shard, ...]] = dict.fromkeys(names, ())
    for number in range(total):
        paths = [folder / f"{DATASET_NAME}-{n}.tfrecord-{number:05}-of-{total:05}" for n in names]
        count = min(per_shard, len(examples) - number * per_shard)
        _write_shards(paths, fields, itertools.islice(rows, count), advance)
        for name, path in zip(names, paths, strict=True):
            shards[name] += (Shard(path.name, count, file_sha256(path)),)
    for name in names:
        write_text(folder / (name + INDEX_SUFFIX), msgspec.json.encode(shards[name]).decode())
    return shards


def _write_shards(
    paths: Sequence[Path], fields: Sequence[str], rows: Iterator, advance: Callable[[int], None]
) -> None:
    example = tf.train.Example()
    feature = example.features.feature
    pixels = feature["image"].bytes_list.value
    slots = [getattr(feature[name], _LISTS[RECORDED[name].dtype]).value for name in fields]
    try:
        with ExitStack() as stack:
            scratches = [stack.enter_context(atomic_file(path)) for path in paths]
            writers = [stack.enter_context(tf.io.TFRecordWriter(str(path))) for path in scratches]
            for *values, images in rows:
                for slot, value in zip(slots, values, strict=True):
                    slot[:] = _as_list(value)
                for writer, image in zip(writers, images, strict=True):
                    pixels[:] = [image.tobytes()]
                    # A rebuilt shard must have the same bytes, as another process may be reading.
                    writer.write(example.SerializeToString(deterministic=True))
                advance(1)
    except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
        raise OSError(error.message) from error


def _as_list(value: str | int | tuple) -> Sequence:
    if isinstance(value, str):
        return [value.encode()]
    return value if isinstance(value, tuple) else [value]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
