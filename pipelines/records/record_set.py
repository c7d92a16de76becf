"""Examples under one view. Their pixels are in a store that all data sets and splits share."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, field
from functools import cached_property
from itertools import islice
from math import prod

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.examples import RECORDED
from pipelines.records.cache import cache_key, one_at_a_time, require_room, writing_to
from pipelines.records.store import GONE, Entries, Store, keys_of
from pipelines.records.tfrecords import write_tfrecords
from pipelines.sources.photos import CONTENTS_VERSION
from pipelines.sources.source import Source
from pipelines.views.clutter import backdrop_rows
from pipelines.views.protocols import View
from pipelines.views.rendering import render
from scaleproof.progress import track
from scaleproof.shapes import Fit, Shape

RECORDS_VERSION = 3
"""Part of the cache key. Raise it when the same example and view should give other pixels."""
PACK_BYTES = 32 * 2**20


@dataclass(frozen=True, eq=False)
class RecordSet:
    """Only pixels are read from the store. Labels and other fields come from `rows`."""

    source: Source
    rows: pd.DataFrame
    image_shape: Shape
    fit: Fit
    view: View = field(default_factory=View)

    @property
    def count(self) -> int:
        return len(self.rows)

    @cached_property
    def class_counts(self) -> tuple[int, ...]:
        classes = len(self.source.class_names)
        return tuple(np.bincount(self.rows["label"], minlength=classes).tolist())

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for name in RECORDED if name in self.rows)

    @property
    def per_pack(self) -> int:
        return max(PACK_BYTES // prod(self.image_shape), 1)

    @cached_property
    def store(self) -> Store:
        height, width, _ = shape = self.image_shape
        view = [*map(float, astuple(self.view)[:2]), self.view.fill]
        key = cache_key(RECORDS_VERSION, CONTENTS_VERSION, shape, self.fit, view)
        return Store(f"records/{height}x{width}-{key}", np.dtype(("u1", shape)), ".tfrecord")

    @cached_property
    def keys(self) -> np.ndarray:
        """Each row's, from all that its pixels depend on: not its name, label or split."""
        contents = _contents(self.rows)
        if self.view.fill == "clutter":
            contents = map(bytes.__add__, contents, _contents(backdrop_rows(self.rows)))
        return keys_of(contents)

    def columns(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """The `fields` of the rows at these positions."""
        rows = self.rows.iloc[positions]
        kinds = {name: RECORDED[name].dtype.replace("string", "object") for name in self.fields}
        return {name: np.array(rows[name].tolist(), kind) for name, kind in kinds.items()}

    def stored(self, positions: np.ndarray) -> Entries:
        """Their pixels' entries. Those that the store lacks are rendered and stored first."""
        return store_together([self], positions)[0]

    def images_at(self, positions: np.ndarray) -> np.ndarray:
        """From the store or else from the source. Nothing is written."""
        entries = self._found[positions]
        images = np.empty((len(positions), *self.image_shape), np.uint8)
        images[~entries.is_missing] = entries[~entries.is_missing].read()
        if len(missing := np.flatnonzero(entries.is_missing)):
            with closing(rendered([self], positions[missing])) as new:
                for at, (image,) in zip(missing, new, strict=True):
                    images[at] = image
        return images

    def __getstate__(self) -> dict[str, object]:
        """A cluster's worker looks in its own cache."""
        return {name: x for name, x in vars(self).items() if name not in ("store", "_found")}

    @cached_property
    def _found(self) -> Entries:
        return self.store.find(self.keys)


def rendered(
    sets: Sequence[RecordSet], positions: np.ndarray
) -> Generator[tuple[np.ndarray, ...], None, None]:
    """For each position, an image of each of these sets, which differ only in their views."""
    first, views = sets[0], [each.view for each in sets]
    return render(first.source, first.rows, first.image_shape, first.fit, views, positions)


def store_together(sets: Sequence[RecordSet], positions: np.ndarray) -> list[Entries]:
    """`stored` for sets that differ only in their views. Each photo is decoded once for all."""
    first, found = sets[0], [each.store.find(each.keys[positions]) for each in sets]
    if not any(entries.is_missing.any() for entries in found):
        return found
    with one_at_a_time(first.store.folder.name.encode() + first.keys[positions].tobytes()):
        lacking = {each: positions[each.store.missing(each.keys[positions])] for each in sets}
        if incomplete := [each for each in sets if len(lacking[each])]:
            _store(incomplete, np.unique(np.concatenate([*lacking.values()])))
    return [each.store.find(each.keys[positions]) for each in sets]


def _store(sets: Sequence[RecordSet], positions: np.ndarray) -> None:
    first, folder = sets[0], sets[0].store.folder
    require_room(folder, len(sets) * len(positions) * prod(first.image_shape), "The records")
    with (
        closing(rendered(sets, positions)) as images,
        track("Writing records", len(positions)) as advance,
    ):
        for part in np.split(positions, range(first.per_pack, len(positions), first.per_pack)):
            with writing_to(folder):
                files = [each.store.new_file() for each in sets]
                rows, own = first.rows.iloc[part], islice(images, len(part))
                offsets = write_tfrecords(files, rows[[*first.fields]], own, advance)
            for records, file, starts in zip(sets, files, offsets, strict=True):
                records.store.publish(file, records.keys[part], starts)


def _contents(rows: pd.DataFrame) -> Iterator[bytes]:
    """The signature shows a colour correction, which the digest leaves out."""
    columns = [rows[name].tolist() for name in ("digest", "height", "width", "box") if name in rows]
    texts = (repr(values).encode() for values in zip(*columns, strict=True))
    return map(bytes.__add__, texts, rows.get("signature", [b""] * len(rows)))


@contextmanager
def reading_records() -> Iterator[None]:
    """TensorFlow buries the error of a read that fails inside a pipeline."""
    try:
        yield
    except tf.errors.OpError as error:
        if GONE not in error.message:
            raise
        raise OSError(GONE) from error
