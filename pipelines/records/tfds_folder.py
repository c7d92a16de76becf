"""The folder that `prepare` writes: each set as shards in order, which TFDS opens as a split.

Shards with new images are also linked into the store, so training reads them from the same files.
"""

import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from rich.filesize import decimal

from pipelines.atomic import write_text
from pipelines.records.cache import cache_key, cache_root, locked, require_room
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import RECORDS_VERSION, RecordSet, rendered
from pipelines.records.store import Entries, file_sha256
from pipelines.records.tfds_metadata import (
    DATASET_NAME,
    INDEX_SUFFIX,
    Shard,
    read_index,
    write_metadata,
)
from pipelines.records.tfrecords import write_tfrecords
from pipelines.views.protocols import PHOTOS
from scaleproof.progress import track

_log = logging.getLogger(__name__)


def write_splits(data: PreparedData, protocols: Sequence[str]) -> dict[str, Path]:
    """Write all the records that a training would read, and return each split's folder."""
    groups: list[dict[str, RecordSet]] = []
    if not data.only_photos:
        groups.append({"train_surroundings" if data.in_scenes else "train": data.train})
        groups += [] if data.cross_validates else [{"validation": data.validation}]
    for protocol in data.protocols(protocols):
        if protocol == PHOTOS:  # They are checked, but read from their files.
            data.photos("test")
        elif len(data.rows("test", protocol)):
            prefix, scaled = f"test_{protocol.replace('-', '_')}", data.scaled("test", protocol)
            groups.append({f"{prefix}_{scale}": records for scale, records in scaled.items()})
    splits = data.shuffled_train, data.rows("validation"), data.rows("test")
    order = cache_key([rows.index.tolist() for rows in splits])
    folders = {name: _folder(own, order) for sets in groups for name, own in sets.items()}
    needed = sum(
        records.count * records.store.entry.itemsize
        for sets in groups
        for name, records in sets.items()
        if not (folders[name] / (name + INDEX_SUFFIX)).exists()
    )
    require_room(cache_root(), needed, "The records")
    if needed:
        _log.info("The records add %s to the cache.", decimal(needed))
    for sets in groups:
        first, folder = next((records, folders[name]) for name, records in sets.items())
        with locked(folder):
            if missing := {
                n: own for n, own in sets.items() if not _is_whole(folder, n, own.count)
            }:
                _write(folder, missing)
            write_metadata(folder, first.image_shape, data.class_names, first.fields)
    return folders


def _folder(records: RecordSet, order: str) -> Path:
    """TFDS needs another folder for each shape and each set of fields."""
    source, shape = records.source, records.image_shape
    key = cache_key(RECORDS_VERSION, source.fingerprint, order, shape, records.fit, records.fields)
    return cache_root() / f"{source.name}-{shape[0]}x{shape[1]}-{key}"


def _is_whole(folder: Path, name: str, count: int) -> bool:
    """TensorFlow itself reads a shard that was cut between two records without complaint."""
    if not (index := folder / (name + INDEX_SUFFIX)).exists():
        return False
    shards = read_index(index)
    if sum(shard.count for shard in shards) != count:
        _log.warning("%s is damaged: it should list %d images. Rebuilding it.", index, count)
        return False
    for shard in shards:
        if not (path := folder / shard.name).is_file() or file_sha256(path) != shard.sha256:
            _log.warning("The shard %s is missing or damaged. Rebuilding it.", path)
            return False
    return True


def _write(folder: Path, named: Mapping[str, RecordSet]) -> None:
    """Sets that differ only in their views. A set's index is written last."""
    first, *_ = sets = [*named.values()]
    found = [each.store.find(each.keys) for each in sets]
    parts = np.split(np.arange(first.count), range(first.per_pack, first.count, first.per_pack))
    shards: dict[str, list[Shard]] = {name: [] for name in named}
    with closing(_images(sets, found)) as images, track("Writing records", first.count) as advance:
        for number, part in enumerate(parts):
            suffix = f"tfrecord-{number:05}-of-{len(parts):05}"
            paths = [folder / f"{DATASET_NAME}-{name}.{suffix}" for name in named]
            fields = first.rows.iloc[part][[*first.fields]]
            offsets = write_tfrecords(paths, fields, islice(images, len(part)), advance)
            for at, (name, records) in enumerate(named.items()):
                shards[name].append(Shard(paths[at].name, len(part), file_sha256(paths[at])))
                if found[at].is_missing[part].any():
                    with suppress(OSError):  # Without hard links, training stores its own copy.
                        (file := records.store.new_file()).hardlink_to(paths[at])
                        records.store.publish(file, records.keys[part], offsets[at])
    for name in named:
        write_text(folder / (name + INDEX_SUFFIX), msgspec.json.encode(shards[name]).decode())


def _images(
    sets: Sequence[RecordSet], found: Sequence[Entries]
) -> Generator[Sequence[np.ndarray], None, None]:
    """Each row's image in each set. Only those that are not stored are rendered."""
    is_missing = np.any([entries.is_missing for entries in found], axis=0)
    with closing(rendered(sets, np.flatnonzero(is_missing))) as new:
        for at, lacks in enumerate(is_missing):
            yield next(new) if lacks else [entries[np.array([at])].read()[0] for entries in found]
