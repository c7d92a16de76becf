"""Which images are scored: never one that a compared run has seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from app.runs import Run
from pipelines.sources import Source

Split = Literal["test", "validation", "all"]


@dataclass(frozen=True)
class Images:
    """The images of a split for which `chosen` is true."""

    split: Split
    chosen: np.ndarray
    sources: np.ndarray
    """Of the chosen images only, as are `labels`."""
    labels: np.ndarray

    @classmethod
    def of(cls, listing: pd.DataFrame, split: Split, chosen: np.ndarray) -> Self:
        kept = listing[chosen]
        return cls(split, chosen, kept["source"].to_numpy(object), kept["label"].to_numpy())


def split_to_score(source: Source, runs: Sequence[Run]) -> Split:
    """The test split if there is one; otherwise all that could be new to the models."""
    if "test" in source.own_splits:
        return "test"
    if runs:
        # Changed data would be split anew, so only the runs' own records can say what is unseen.
        return "test" if runs[0].manifest().fingerprint == source.fingerprint else "all"
    return "validation" if "validation" in source.own_splits else "all"


def seen_by(runs: Sequence[Run], source: Source) -> set[str]:
    """Hashes of the images that the runs trained or validated on, and of those in their groups."""
    seen = set().union(*(run.seen_digests() for run in runs))
    digests, groups = source.catalog["digest"], source.catalog["group"]
    if source.is_published and "test" in source.own_splits:
        # Its test split stays whole, even where it repeats one of its own training images.
        seen -= set(digests[source.catalog["split"] != "test"])
    seen_groups = set(groups[digests.isin(seen)]) - {""}
    return seen | set(digests[groups.isin(seen_groups)])


def count_vanished(runs: Sequence[Run], source: Source) -> int:
    """Images that runs saw in this very place and that are gone, perhaps saved anew."""
    own = [run for run in runs if run.manifest().data.data == source.location]
    return len(set().union(*(run.seen_digests() for run in own)) - set(source.catalog["digest"]))


def sample_by_class(labels: np.ndarray, among: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A mask of `count` images of each class, or of all that a smaller class has in `among`."""
    shuffled = pd.Series(labels)[among].sample(frac=1, random_state=np.random.default_rng(seed))
    return np.isin(np.arange(len(labels)), shuffled.groupby(shuffled).head(count).index)
