"""The splits of whole photos. They follow those of the objects, which they never change."""

import logging
from collections.abc import Mapping
from functools import cached_property

import pandas as pd

from pipelines.settings import DataSettings
from pipelines.sources.source import SPLITS, Source, Split
from pipelines.splits.assignment import Splits, draw, in_seeded_order
from pipelines.splits.families import families_of, joined
from scaleproof.wording import counted, some

_log = logging.getLogger(__name__)


class PhotoSplits:
    """The whole photos of each split, including those that have no objects."""

    def __init__(self, source: Source, objects: Splits, settings: DataSettings) -> None:
        assert source.whole_photos
        self.source = source.whole_photos()
        self._own_splits = source.own_splits
        self._objects = objects
        self._settings = settings

    def rows(self, split: Split) -> pd.DataFrame:
        # As for objects, the data's own test split does not need the rest to be fit for training.
        photos = self._given if split == "test" and split in self._own_splits else self._drawn
        return photos[photos["split"] == split]

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Every photo, with the number of its `family`."""
        photos = self.source.examples
        near = self.source.clusters.ids if self._settings.near_duplicates else None
        of_objects = _by_photo(self._objects.examples, "family", photos)
        return photos.assign(family=joined(families_of(photos, near), of_objects))

    @cached_property
    def _given(self) -> pd.DataFrame:
        photos = self._assigned(self._objects.given, {})
        self._report_left_out(photos, "test")
        return photos

    @cached_property
    def _drawn(self) -> pd.DataFrame:
        settings, settled = self._settings, set(self._objects.given["split"])
        settled |= set(settings.undrawn or ())
        shares = {"test": settings.test_fraction, "validation": settings.validation_fraction}
        missing = {split: share for split, share in shares.items() if split not in settled}
        photos = self._assigned(pd.concat(map(self._objects.rows, SPLITS)), missing)
        self._report_left_out(photos, *{"", *SPLITS} - ({"test"} & self._own_splits))
        return photos

    def _assigned(self, objects: pd.DataFrame, shares: Mapping[str, float]) -> pd.DataFrame:
        """Photos with objects take their split. The others join their family or are left out."""
        photos = self.examples
        families, own = photos["family"], photos["split"]
        fixed = _by_photo(objects, "split", photos)
        splits_in_family = fixed.groupby(families).transform("nunique")
        rank = own.map({split: rank for rank, split in enumerate(SPLITS)})
        earliest = rank.groupby(families).transform("min").fillna(0).map(dict(enumerate(SPLITS)))
        splits = fixed.groupby(families).transform("first").where(splits_in_family > 0, earliest)

        is_free = (splits_in_family == 0) & (splits == "train") & own.isin(["", "train"])
        pool = in_seeded_order(photos[is_free], self._settings.split_seed)
        for number, (split, share) in enumerate(shares.items()):
            taken = draw(pool, share, keep=len(shares) - number)
            splits = splits.mask(families.isin(taken), split)
            pool = {family: sizes for family, sizes in pool.items() if family not in taken}

        agrees = (own == "") | (own == splits) | ((own == "train") & splits.isin(shares))
        # An exact copy of a photo with objects is unlabelled, not empty.
        has_objects = photos["boxes"].map(bool)
        is_empty = ~photos["digest"].isin(photos["digest"][has_objects])
        is_kept = fixed.notna() | (is_empty & agrees & (splits_in_family <= 1))
        return photos.assign(split=fixed.where(fixed.notna(), splits))[is_kept]

    def _report_left_out(self, kept: pd.DataFrame, *splits: str) -> None:
        others = self.examples.drop(index=kept.index)
        names = others["source"][~others["boxes"].map(bool) & others["split"].isin(splits)]
        if len(names):
            _log.warning(
                "Leaving out %s without objects, as identical to a photo with objects, or nearly "
                "identical to or in a group with photos of another split: %s.",
                counted(len(names), "photo"),
                some(names, 10),
            )


def _by_photo(objects: pd.DataFrame, column: str, photos: pd.DataFrame) -> pd.Series:
    """For each photo, what its objects have in that column, or NaN."""
    names = (source.rpartition("#")[0] for source in objects["source"])
    return photos["source"].map(dict(zip(names, objects[column], strict=True))).astype(object)
