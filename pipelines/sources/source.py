"""What every kind of source comes down to: a table of examples, and a way to load each."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from pipelines.examples import fingerprints
from pipelines.records.cache import cache_key
from pipelines.splits.families import Kinship, kinship
from pipelines.views.protocols import DEFAULT_PROTOCOL, ProtocolName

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


@dataclass(frozen=True, eq=False)
class Source:
    """Labelled images, before they are split or resized."""

    title: str
    location: str | None
    """What `--data` takes to open it again from any folder; `None` for the sample."""
    class_names: tuple[str, ...]
    examples: pd.DataFrame
    """A row for each `Example`."""
    load: Callable[[int, int], np.ndarray]
    """From a row's index and a number of channels to uint8 (height, width, channels)."""
    is_photos: bool = False
    is_published: bool = False
    """A published data set keeps its splits as they are, even if they share an image."""
    headings: Mapping[str, str] = field(default_factory=dict)
    """What a table calls its `label` and `group` columns."""

    @property
    def name(self) -> str:
        """The title as a safe part of a folder's name."""
        return re.sub(r"[^\w]+", "-", self.title)[:40].strip("-") or "data"

    @property
    def channels(self) -> int:
        return int(self.examples["channels"].max())

    @cached_property
    def native_size(self) -> tuple[int, int] | None:
        """Height and width, unless the images differ."""
        sizes = self.examples[["height", "width"]].drop_duplicates().to_numpy().tolist()
        return tuple(sizes[0]) if len(sizes) == 1 and not self.has_boxes else None

    @cached_property
    def own_splits(self) -> frozenset[str]:
        """The splits that come with the data. Empty for an unsplit folder or table."""
        return frozenset(self.examples["split"].unique()) - {""}

    @property
    def has_boxes(self) -> bool:
        return "box" in self.examples

    @property
    def default_protocol(self) -> ProtocolName:
        return "scenes" if self.has_boxes else DEFAULT_PROTOCOL

    @property
    def has_signatures(self) -> bool:
        return "signature" in self.examples and not self.is_published

    @cached_property
    def kinship(self) -> Kinship:
        return kinship(self.examples)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any field of any example, but not with the location."""
        return cache_key(fingerprints(self.examples), self.class_names, self.is_published)
