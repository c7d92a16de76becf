"""The one example type. Its fields keep their names from the source to the training step."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, get_type_hints

import numpy as np
import pandas as pd

from pipelines.records.cache import cache_key

Batch = dict[str, Any]
"""`image` and other fields of one or several examples, as tensors or arrays."""

NO_CLASS = -1
"""The `label` of a whole photo, and of an ignored region that is of none of the classes."""


class Recorded(NamedTuple):
    """Marks a field that the records hold beside the pixels, and that reaches every batch."""

    dtype: str
    shape: tuple[int, ...] = ()


class Example(NamedTuple):
    """A labelled image, whose pixels its source loads on demand.

    A new field is declared here alone. Give it the default `None`: data that lacks it then has no
    such column, and keeps its fingerprint and its records.
    """

    source: Annotated[str, Recorded("string")]
    """The file's name or the array's row."""
    label: Annotated[str | int, Recorded("int64")]
    """As the data gives it, until the source has numbered its classes."""
    split: str = ""
    group: str = ""
    digest: Annotated[str, Recorded("string")] = ""
    height: int = 0
    width: int = 0
    channels: int = 0
    signature: bytes | None = None
    """A perceptual signature, for finding near duplicates. Published sets have none."""
    box: Annotated[tuple[float, ...] | None, Recorded("float32", (4,))] = None
    """One object's left, top, right and bottom, in the upright photo's pixels."""
    photo_extent: Annotated[tuple[float, ...] | None, Recorded("float32", (4,))] = None
    """The photo's edges relative to the object, in a training record of its surroundings."""
    columns: dict[str, str] | None = None
    """The other cells of its row in the user's table."""
    boxes: tuple["Example", ...] | None = None
    """A whole photo's objects, each with a `label` and a `box`. Empty for background."""
    ignored: tuple["Example", ...] | None = None
    """Its crowds and difficult objects, which are neither objects nor background."""


RECORDED: dict[str, Recorded] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Example, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}


class Content(NamedTuple):
    """The fields that come from an image's pixels."""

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


def as_table(examples: Iterable[Example]) -> pd.DataFrame:
    """A row for each example, and a column for each field that any of them has."""
    return pd.DataFrame(examples).dropna(axis="columns", how="all")


def fingerprints(examples: pd.DataFrame) -> list[str]:
    """A hash of each column, except `columns` and those that follow from the digest."""
    implied = (*Content._fields[1:], "signature", "columns")
    names = [name for name in examples if name not in implied]
    return [cache_key(examples[name].tolist()) for name in names]
