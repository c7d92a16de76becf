"""A source: a table of examples, and a function that loads their pixels."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import PurePath
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from pipelines.examples import as_table, fingerprints
from pipelines.records.cache import cache_key
from pipelines.splits.families import Clusters, find_clusters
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

_GENERIC = re.compile(r"labels|boxes|images|photos|annotations|data(set)?|train|test|val(id)?")

DECODERS = min(os.cpu_count() or 1, 8)
"""Images decoded at once. The cap bounds memory on machines with many cores."""


class Unit(NamedTuple):
    """What a classifier gives one answer for: a whole image, or an object in a photo."""

    noun: str
    unscaled: str
    """What reports call the images of the protocol `unscaled`."""
    default_protocol: ProtocolName
    always_scored: tuple[ProtocolName, ...]
    real_protocols: tuple[ProtocolName, ...]
    """Those that show real pixels only, with no fill."""
    outlined: tuple[ProtocolName, ...] = ()
    """Those in whose pictures a report draws the labelled box."""


_REAL: tuple[ProtocolName, ...] = ("unscaled", "scenes")
_IMAGE = Unit("image", "unscaled images", DEFAULT_PROTOCOL, (), ("unscaled",))
_OBJECT = Unit("object", "close-ups", "scenes", ("unscaled",), _REAL, outlined=_REAL)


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
    whole_photos: Callable[[], "Source"] | None = None
    """For objects, opens every photo, even those without any, with its `boxes` and `ignored`."""

    def objects(self) -> "Source":
        """From whole photos to a row for each box, named `photo.jpg#0`, which loads its photo."""
        boxes = self.examples["boxes"]
        rows = boxes.index.repeat(boxes.map(len)).tolist()
        own = as_table(chain(*boxes)).filter(
            ["source", "label", "split", "group", "box", "columns"]
        )
        table = self.examples.drop(columns=["boxes", "ignored"]).loc[rows].reset_index(drop=True)
        return replace(
            self,
            examples=table.assign(**own),
            load=lambda row, channels: self.load(rows[row], channels),
        )

    @property
    def name(self) -> str:
        """The title as a safe part of a folder's name."""
        return re.sub(r"[^\w]+", "-", self.title)[:40].strip("-") or "data"

    @property
    def shown_name(self) -> str:
        """The title, after the folder above it if it says as little as `labels` does."""
        if not (self.location and _GENERIC.fullmatch(self.title.lower())):
            return self.title
        folders = [part for part in PurePath(self.location).parts[1:-1] if part != self.title]
        return "/".join([*folders[-1:], self.title])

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
    def unit(self) -> Unit:
        return _OBJECT if self.has_boxes else _IMAGE

    @property
    def has_signatures(self) -> bool:
        return "signature" in self.examples and not self.is_published

    @cached_property
    def clusters(self) -> Clusters:
        return find_clusters(self.examples)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any field of any example, but not with the location."""
        return cache_key(fingerprints(self.examples), self.class_names, self.is_published)
