"""A source as splits and records at one input size."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from math import ceil, prod
from typing import Literal

import numpy as np
import pandas as pd
import tensorflow as tf

from pipelines.augment.mirroring import reason_not_to_mirror
from pipelines.augment.surroundings import ENLARGEMENT, photo_extents
from pipelines.augment.transforms import augment_batch
from pipelines.borders import border_finding
from pipelines.examples import Batch
from pipelines.records.batches import ordered_batches
from pipelines.records.record_set import RecordSet, store_together
from pipelines.settings import Augmentation, DataSettings
from pipelines.sources.source import SPLITS, Source
from pipelines.splits.assignment import Splits
from pipelines.splits.families import Seen
from pipelines.splits.folds import folds_of
from pipelines.splits.photos import PhotoSplits
from pipelines.thumbnails import sampled, thumbnails
from pipelines.untuned import untuned
from pipelines.views.geometry import fit_images
from pipelines.views.protocols import CONTROL, PHOTOS, PROTOCOLS, View
from pipelines.views.rendering import labelled_batches, originals, prefetched
from pipelines.views.scenes import longer_sides, why_left_out
from scaleproof.boxes import MARGIN
from scaleproof.errors import UserError
from scaleproof.shapes import Shape

Selection = Literal["train", "validation", "test", "all"]
"""A split, or every image of the source."""

_OBJECTS_IN_CONTROL = 150  # enough for a rough figure; all of them would double the scoring
_SAMPLED_BYTES = 2**30  # the most that is read for the checks of mirroring and borders

_log = logging.getLogger(__name__)


class PreparedData:
    """The record sets of one source. An image is rendered and stored when it is first read.

    The channels of `shape` need not be the source's. With `headroom` above 1, training images are
    stored up to that much larger, so that zooming into them shows real detail. If training
    `zooms_out`, an object with a box is stored with its surroundings. If it `finds_objects`, it
    also learns from the whole photos of data with boxes, which may then have a single class.
    """

    def __init__(
        self,
        source: Source,
        settings: DataSettings,
        shape: Shape,
        headroom: float = 1.0,
        zooms_out: bool = False,
        finds_objects: bool = False,
    ) -> None:
        self.source = source
        self.shape = shape
        self.class_names = source.class_names
        self.fit, self.kept_classes = settings.fit, settings.classes
        self.settings = settings
        self._headroom = headroom
        if settings.close_ups and not source.has_boxes:
            raise UserError(f"--close-ups needs boxes, which {source.title} does not have.")
        self.in_scenes = zooms_out and source.has_boxes and not settings.close_ups
        self.finds_objects = finds_objects and source.has_boxes and not settings.close_ups
        self._splits = Splits(source, settings, allow_one_class=self.finds_objects)
        self._scaled: dict[tuple[str, str], dict[int, RecordSet]] = {}
        self._scenes: dict[str, pd.DataFrame] = {}

    @cached_property
    def shuffled_train(self) -> pd.DataFrame:
        """The training rows in the records' order, of which any first part is a fair sample."""
        rows = self._splits.rows("train")
        if self.source.is_photos and self.settings.rules.by_content:  # so new photos move no other
            texts = (f"order/{self.settings.split_seed}/{digest}" for digest in rows["digest"])
            ranks = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
            return rows.iloc[np.argsort(ranks, kind="stable")]
        random = np.random.default_rng(self.settings.split_seed)
        if not self.source.has_boxes:
            return rows.iloc[random.permutation(len(rows))]
        # A photo's objects stay together, so that it is decoded once.
        photos, distinct = pd.factorize(rows["digest"])
        return rows.iloc[np.argsort(random.permutation(len(distinct))[photos], kind="stable")]

    @property
    def cross_validates(self) -> bool:
        """It has no validation images, so each training image is held out once, in its fold."""
        return bool(self.settings.undrawn)

    @cached_property
    def folds(self) -> np.ndarray:
        """The fold of each row of `shuffled_train`."""
        return folds_of(self.shuffled_train)

    @property
    def near_duplicates(self) -> pd.DataFrame:
        return self._splits.near_duplicates

    @cached_property
    def train(self) -> RecordSet:
        rows, (height, width, channels) = self.shuffled_train, self.shape
        if self.in_scenes:
            shape = (ENLARGEMENT * height, ENLARGEMENT * width, channels)
            rows = rows.assign(photo_extent=photo_extents(rows))
            return RecordSet(self.source, rows, shape, self.fit, View(fill="surroundings"))
        return RecordSet(self.source, rows, self._stored_shape(rows), self.fit)

    @cached_property
    def validation(self) -> RecordSet:
        return RecordSet(self.source, self.rows("validation"), self.shape, self.fit)

    @cached_property
    def test(self) -> RecordSet:
        return RecordSet(self.source, self.rows("test"), self.shape, self.fit)

    def rows(self, split: Selection, protocol: str = "unscaled") -> pd.DataFrame:
        """The split's examples that a protocol can show, in the order of its records."""
        self._check(protocol)
        rows = self._splits.examples if split == "all" else self._splits.rows(split)
        if not PROTOCOLS[protocol].views[0].is_scene:
            return rows
        if split not in self._scenes:  # A cluster's worker asks again for each of its tasks.
            self._scenes[split] = rows[why_left_out(rows) == ""]
        rows = self._scenes[split]
        if protocol == CONTROL and len(rows) > _OBJECTS_IN_CONTROL:
            sample = np.random.default_rng(0).permutation(len(rows))[:_OBJECTS_IN_CONTROL]
            return rows.iloc[np.sort(sample)]
        return rows

    def photos(self, split: Selection) -> pd.DataFrame:
        """The split's rows of `whole_photos.examples`, with or without objects."""
        return self._photo_splits.examples if split == "all" else self._photo_splits.rows(split)

    @property
    def whole_photos(self) -> Source:
        """The source that loads the rows of `photos`, by their index."""
        return self._photo_splits.source

    @cached_property
    def _photo_splits(self) -> PhotoSplits:
        return PhotoSplits(self.source, self._splits, self.settings)

    def rows_to_score(self, split: Selection, protocol: str) -> pd.DataFrame:
        """As `rows`, but raises an error if there are none."""
        if (rows := self.rows(split, protocol)).empty:
            raise UserError(f"No {split} object suits {protocol}. Use --protocol seven-scales.")
        return rows

    def scaled(self, split: Selection, protocol: str) -> dict[int, RecordSet]:
        """The split's images at each of the protocol's scales."""
        if (split, protocol) not in self._scaled:
            rows, views = self.rows_to_score(split, protocol), PROTOCOLS[protocol].views
            self._scaled[split, protocol] = {
                view.scale: RecordSet(self.source, rows, self.shape, self.fit, view)
                for view in views
            }
        return dict(self._scaled[split, protocol])

    def shows_records(self, original: bool) -> bool:
        """Whether `shown` reads records, for a model that may want the `original` pixels."""
        return not original or self.source.native_size == self.shape[:2]

    def shown(
        self,
        split: Selection,
        protocol: str,
        chosen: np.ndarray,
        count: int,
        *,
        original: bool,
        scans: bool = False,
    ) -> Iterator[list[Sequence[np.ndarray]]]:
        """The `chosen` images of each batch of `count` of the protocol's rows, as a list by scale.

        They have the input size, unless they are to keep their `original` pixels.
        """
        keeps = (chosen[start : start + count] for start in range(0, len(chosen), count))
        if scans or not self.shows_records(original):
            rows, views = self.rows(split, protocol), PROTOCOLS[protocol].views
            images = originals(self.source, rows, chosen, self.shape, self.fit, views, scans)
            return prefetched(
                [*zip(*islice(images, keep.sum()), strict=True)] for keep in keeps if keep.any()
            )
        sets, positions = [*self.scaled(split, protocol).values()], np.flatnonzero(chosen)
        stored = store_together(sets, positions)
        places = np.split(np.arange(len(positions)), np.cumsum([keep.sum() for keep in keeps]))
        return ([entries[at].read() for entries in stored] for at in places if len(at))  # type: ignore[misc]

    @property
    def default_protocols(self) -> tuple[str, ...]:
        if self.only_photos:
            return (PHOTOS,)
        return (*[PHOTOS] * self.finds_objects, self.source.unit.default_protocol)

    @property
    def only_photos(self) -> bool:
        """With one class, there is nothing to tell apart once an object's place is given."""
        return self.finds_objects and len(self.class_names) < 2

    def protocols(self, asked: Sequence[str]) -> list[str]:
        """The protocols to score: those asked for, the control of `scenes`, and any required."""
        names = [*map(self._check, asked or self.default_protocols)]
        if self.only_photos:
            if others := [name for name in names if name != PHOTOS]:
                raise UserError(
                    f"--protocol {others[0]} tells classes apart, and {self.source.title} has "
                    "fewer than two. Use --protocol photos."
                )
            return [PHOTOS]
        control = [CONTROL] * ("scenes" in names)
        return list(dict.fromkeys([*names, *control, *self.source.unit.always_scored]))

    def counts(self) -> pd.DataFrame:
        """The number of images by class and split, with a last row of totals."""
        table = pd.DataFrame({"class": [*self.class_names, "total"]})
        for split in SPLITS:
            counts = np.bincount(self.rows(split)["label"], minlength=len(self.class_names))
            table[split] = [*counts, sum(counts)]
        return table

    def fitted_train(self, batch_size: int, chosen: np.ndarray | None = None) -> tf.data.Dataset:
        """The training records in order, or those at `chosen` positions, at the input size."""
        return untuned(ordered_batches(self.train, batch_size, chosen).map(self.fitted))

    def fitted(self, batch: Batch, dtype: str = "uint8") -> Batch:
        """A batch of any of the records, at the input size."""
        if "photo_extent" in batch:
            close = augment_batch(batch, self.shape[:2], Augmentation(), tf.constant([0, 0]))
            images = tf.round(close["image"])
        else:
            images = fit_images(batch["image"], self.shape[:2], self.fit)
        return batch | {"image": tf.cast(images, dtype)}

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
    def may_mirror(self) -> bool:
        if reason := reason_not_to_mirror(*self._sample, self.class_names):
            _log.info("Not mirroring images: %s. --mirror overrides this.", reason)
        else:
            _log.info("Mirroring images: no class can be told from its mirror images.")
        return reason is None

    @cached_property
    def border_finding(self) -> str | None:
        """A warning if the border predicts the class. Crops around boxes are not checked."""
        finding = None if self.source.has_boxes else border_finding(*self._sample, self.class_names)
        if finding:
            _log.warning("%s", finding)
        return finding

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Thumbnails of some training images, and their labels."""
        rows = self.shuffled_train
        if self.only_photos:  # it has no records
            chosen = sampled(rows["label"], rows["family"])
            shown = labelled_batches(self.source, rows.iloc[chosen], self.shape, self.fit)
            batches = (images for images, _ in shown)
        else:
            rows = rows.iloc[: _SAMPLED_BYTES // prod(self.train.image_shape)]
            chosen = sampled(rows["label"], rows["family"])
            batches = (each["image"] for each in self.fitted_train(32, chosen).as_numpy_iterator())
        return thumbnails(chain.from_iterable(batches)), rows["label"].to_numpy()[chosen]

    def seen(self) -> Seen:
        """The digests and perceptual hashes of the training and validation images."""
        rows = self.source.examples
        texts = self._splits.clusters.hex_hashes if self.source.has_signatures else ""
        used = self.rows("train").index.union(self.rows("validation").index)
        seen = dict(rows.assign(text=texts).loc[used, ["digest", "text"]].to_numpy())
        if not self.finds_objects:
            return seen
        rows = self.whole_photos.examples.assign(text=self.whole_photos.clusters.hex_hashes)
        used = self.photos("train").index.union(self.photos("validation").index)
        return dict(rows.loc[used, ["digest", "text"]].to_numpy()) | seen

    def _check(self, protocol: str) -> str:
        if protocol not in PROTOCOLS:
            raise UserError(f"No protocol is named {protocol!r}. Use {', '.join(PROTOCOLS)}.")
        if PROTOCOLS[protocol].needs_boxes and not self.source.has_boxes:
            raise UserError(f"--protocol {protocol} needs boxes, which {self.source.title} lacks.")
        return protocol

    def _stored_shape(self, rows: pd.DataFrame) -> Shape:
        """The input shape times the headroom, but no larger than the median image."""
        height, width, channels = self.shape
        if self.source.has_boxes:
            sides = MARGIN * longer_sides(rows)
            rows = rows.assign(height=sides, width=sides)
        limit = np.maximum if self.fit == "pad" else np.minimum
        available = np.median(limit(rows["height"] / height, rows["width"] / width))
        if self.source.is_photos and self.settings.rules.by_content:
            available = ceil(4 * available) / 4  # in steps, so that new photos seldom change it
        factor = max(min(self._headroom, float(available)), 1.0)
        return round(height * factor), round(width * factor), channels
