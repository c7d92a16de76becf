"""What every kind of source comes down to: a catalog of images, and a way to load each."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from pipelines.cache import cache_key

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}

DECODERS = min(os.cpu_count() or 1, 8)
"""Images decoded at once. The cap bounds memory on machines with many cores."""


class Content(NamedTuple):
    """The columns of the catalog that come from an image's pixels."""

    digest: str
    height: int
    width: int
    channels: int

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Content":
        """Hashes pixels, not files, so that a renamed or retagged copy is still recognised.

        Runs store these digests: they must stay the same in every release.
        """
        digest = hashlib.sha256("{}x{}x{}".format(*pixels.shape).encode())
        digest.update(np.ascontiguousarray(pixels).data)
        return cls(digest.hexdigest()[:32], *pixels.shape)


@dataclass(frozen=True, eq=False)
class Source:
    """Labelled images, before they are split or resized."""

    title: str
    location: str | None
    """What `--data` takes to open it again from any folder; `None` for the sample."""
    class_names: tuple[str, ...]
    catalog: pd.DataFrame
    """One row an image: `name`, `label`, `split` and `group` (empty if not given), `Content`."""
    load: Callable[[int, int], np.ndarray]
    """From a row's index and a number of channels to uint8 (height, width, channels)."""
    is_photos: bool = False
    is_published: bool = False
    """A published data set keeps its splits as they are, even if they share an image."""

    @property
    def name(self) -> str:
        """The title as a safe part of a folder's name."""
        return re.sub(r"[^\w]+", "-", self.title)[:40].strip("-") or "data"

    @property
    def channels(self) -> int:
        return int(self.catalog["channels"].max())

    @cached_property
    def native_size(self) -> tuple[int, int] | None:
        """Height and width, unless the images differ."""
        sizes = self.catalog[["height", "width"]].drop_duplicates().to_numpy().tolist()
        return tuple(sizes[0]) if len(sizes) == 1 else None

    @cached_property
    def own_splits(self) -> frozenset[str]:
        """The splits that come with the data. Empty for an unsplit folder or table."""
        return frozenset(self.catalog["split"].unique()) - {""}

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, name, label, split or group, but not with the location."""
        columns = ("name", "label", "split", "group", "digest")
        hashes = [cache_key(self.catalog[column].tolist()) for column in columns]
        return cache_key(hashes, self.class_names, self.is_published)
