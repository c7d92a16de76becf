"""A source as cached records at one input size, each set built when it is first needed."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.batches import ordered_batches
from pipelines.cache import cache_key, cache_root, locked
from pipelines.errors import UserError
from pipelines.examples import Batch
from pipelines.families import Seen
from pipelines.geometry import fit_images
from pipelines.mirroring import mirrored_classes
from pipelines.progress import track
from pipelines.protocols import PROTOCOLS, View
from pipelines.records import (
    DamagedRecordsError,
    RecordSet,
    Shard,
    recorded_fields,
    verified_shards,
    write_sets,
)
from pipelines.rendering import render
from pipelines.settings import DataSettings, Shape
from pipelines.sources.source import SPLITS, Source
from pipelines.splits import Splits
from pipelines.tfds_metadata import write_metadata

RECORDS_VERSION = 2
"""Part of the cache key. Raise it when the same source and settings should give other records."""

Selection = Literal["train", "validation", "test", "all"]
"""A split, or every image of the source."""

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class PreparedData:
    """The record sets of one source. They share a folder, where each is a TFDS split.

    The channels of `shape` need not be the source's. With `headroom` above 1, training images are
    stored up to that much larger, so that zooming into them shows real detail.
    """

    def __init__(
        self, source: Source, settings: DataSettings, shape: Shape, headroom: float = 1.0
    ) -> None:
        self.source = source
        self.shape = shape
        self.class_names = source.class_names
        self._settings = settings
        self._headroom = headroom
        self._splits = Splits(source, settings)
        self._scaled: dict[tuple[str, str], dict[int, RecordSet]] = {}
        self.folder = self._folder(shape)

    @cached_property
    def shuffled_train(self) -> pd.DataFrame:
        """The records' order, which mixes batches well even when they are streamed."""
        rows = self._splits.rows("train")
        return rows.iloc[np.random.default_rng(self._settings.split_seed).permutation(len(rows))]

    @property
    def near_duplicates(self) -> pd.DataFrame:
        return self._splits.near_duplicates

    @cached_property
    def train(self) -> RecordSet:
        rows = self.shuffled_train
        return self._records("training", rows, {"train": View()}, self._stored_shape(rows))[0]

    @cached_property
    def validation(self) -> RecordSet:
        rows = self._splits.rows("validation")
        return self._records("validation", rows, {"validation": View()}, self.shape)[0]

    def rows(self, split: Selection) -> pd.DataFrame:
        """The split's examples, in the order of its scaled records."""
        return self._splits.examples if split == "all" else self._splits.rows(split)

    def scaled(self, split: Selection, protocol: str) -> dict[int, RecordSet]:
        """The split's images at each of the protocol's scales."""
        if protocol not in PROTOCOLS:
            raise UserError(f"No protocol is named {protocol!r}. Use {', '.join(PROTOCOLS)}.")
        if (split, protocol) not in self._scaled:
            prefix = f"{split}_{protocol.replace('-', '_')}"
            views = {f"{prefix}_{view.scale}": view for view in PROTOCOLS[protocol].views}
            sets = self._records(f"{protocol} {split}", self.rows(split), views, self.shape)
            self._scaled[split, protocol] = dict(zip(PROTOCOLS[protocol].scales, sets, strict=True))
        return dict(self._scaled[split, protocol])

    def build(self, protocols: Sequence[str]) -> None:
        """Build now what a training would build as it goes."""
        _ = self.train, self.validation
        for protocol in protocols:
            self.scaled("test", protocol)

    def counts(self) -> pd.DataFrame:
        """The number of images by class and split, with a last row of totals."""
        table = pd.DataFrame({"class": [*self.class_names, "total"]})
        for split in SPLITS:
            counts = self._class_counts(self._splits.rows(split))
            table[split] = [*counts, sum(counts)]
        return table

    def fitted_train(self, batch_size: int) -> tf.data.Dataset:
        """The training records in order, with the images at the input size."""

        def fitted(batch: Batch) -> Batch:
            return batch | {"image": fit_images(batch["image"], self.shape[:2], self._settings.fit)}

        return ordered_batches(self.train, batch_size).map(fitted)

    @cached_property
    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The training images' mean (h, w, c) and each channel's deviation (c,), at least 1."""

        def sums(batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
            pixels = tf.cast(batch["image"], tf.int32)
            return tf.reduce_sum(pixels, 0), tf.reduce_sum(pixels * pixels, 0)

        totals = np.zeros((2, *self.shape), np.int64)
        batch_size = max(2**18 // (self.shape[0] * self.shape[1]), 1)
        for part in self.fitted_train(min(batch_size, 1024)).map(sums):
            totals += np.stack(part)
        mean, mean_square = totals / self.train.count
        variance = mean_square.mean((0, 1)) - mean.mean((0, 1)) ** 2
        return mean.astype(np.float32), np.sqrt(np.maximum(variance, 1)).astype(np.float32)

    @cached_property
    def mirrored_classes(self) -> tuple[str, str] | None:
        """Two classes that mirroring the training images would merge, if any."""
        images = (batch["image"] for batch in self.fitted_train(64))
        pair = mirrored_classes(self.shuffled_train, images, self.class_names)
        if pair:
            _log.info("Not mirroring images: that would confuse %r with %r.", *pair)
        else:
            _log.info("Mirroring images, which keeps the classes apart.")
        return pair

    def seen(self) -> Seen:
        """The training and validation images."""
        rows = self.source.examples
        texts = self.source.kinship.abridged if self.source.has_signatures else ""
        used = self.rows("train").index.union(self.rows("validation").index)
        return dict(rows.assign(text=texts).loc[used, ["digest", "text"]].to_numpy())

    def _class_counts(self, rows: pd.DataFrame) -> tuple[int, ...]:
        return tuple(np.bincount(rows["label"], minlength=len(self.class_names)).tolist())

    def _stored_shape(self, rows: pd.DataFrame) -> Shape:
        """The input shape with as much of the headroom as the median image has pixels for."""
        height, width, channels = self.shape
        limit = np.maximum if self._settings.fit == "pad" else np.minimum
        available = np.median(limit(rows["height"] / height, rows["width"] / width))
        factor = max(min(self._headroom, float(available)), 1.0)
        return round(height * factor), round(width * factor), channels

    def _folder(self, shape: Shape) -> Path:
        settings = self._settings
        splitting: tuple = (
            settings.split_seed,
            settings.validation_fraction,
            settings.test_fraction,
        )
        splitting += (settings.near_duplicates,)
        key = cache_key(RECORDS_VERSION, self.source.fingerprint, shape, settings.fit, splitting)
        return cache_root() / f"{self.source.name}-{shape[0]}x{shape[1]}-{key}"

    def _records(
        self, title: str, rows: pd.DataFrame, views: Mapping[str, View], shape: Shape
    ) -> list[RecordSet]:
        folder, fields = self._folder(shape), recorded_fields(rows)
        with locked(folder):
            shards = {name: _sound_shards(folder, name, len(rows)) for name in views}
            if missing := {name: view for name, view in views.items() if not shards[name]}:
                images = render(self.source, rows, shape, self._settings.fit, [*missing.values()])
                with closing(images), track(f"Writing {title} records", len(rows)) as advance:
                    write_sets(folder, [*missing], shape, rows, _counted(images, advance))
                shards |= {name: verified_shards(folder, name, len(rows)) for name in missing}
            write_metadata(folder, shape, self.class_names, fields)
        counts = self._class_counts(rows)
        return [RecordSet(folder, name, shards[name], shape, counts, fields) for name in views]


def _sound_shards(folder: Path, name: str, count: int) -> tuple[Shard, ...]:
    """The set's shards, or none if it has to be built."""
    try:
        return verified_shards(folder, name, count)
    except FileNotFoundError:
        return ()
    except DamagedRecordsError as error:
        _log.warning("%s. Rebuilding it.", error)
        return ()


def _counted(items: Iterator[_T], advance: Callable[[int], None]) -> Iterator[_T]:
    """Report progress in steps, since a report costs as much as writing a small image."""
    for number, item in enumerate(items, 1):
        yield item
        if number % 16 == 0:
            advance(16)
