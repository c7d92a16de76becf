"""Which whole photos are scored, beside the objects in them."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from app.evaluation.scoring.selection import (
    SEEN,
    VALIDATION_NOTE,
    Images,
    all_seen_error,
    choose_images,
    related,
    seen_by,
    split_to_score,
)
from app.runs import Run
from app.runs.earlier import bars_near_copies
from pipelines.records.prepared import PreparedData, Selection
from pipelines.splits.families import Seen
from pipelines.views.protocols import PHOTOS
from scaleproof.wording import counted


def choose_examples(
    data: PreparedData,
    runs: Sequence[Run],
    protocols: Sequence[str],
    per_class: int | None = None,
    seed: int = 0,
    also_seen: Seen | None = None,
) -> tuple[Images, list[str]]:
    """As `choose_images`, with the `photos` if that protocol is among these.

    There are no `examples` if it is the only protocol, or if those photos have no objects.
    """
    if PHOTOS not in protocols:
        return choose_images(data, runs, per_class, seed, also_seen)
    split, listing = _listing(data, runs)
    photos = listing[~_is_seen(data, listing, runs, also_seen or {})]
    if photos.empty:
        raise all_seen_error(len(listing))
    if len(protocols) > 1 and photos["boxes"].map(bool).any():
        images, notes = choose_images(data, runs, per_class, seed, also_seen)
    else:
        images = Images(split, data.rows("all")[:0])
        notes = [VALIDATION_NOTE] if split == "validation" else []
    if left_out := len(listing) - len(photos):
        notes.append(f"Left out {counted(left_out, 'whole photo')} that a run has {SEEN}.")
    if per_class:
        notes.append("The protocol photos scores every photo, whatever --per-class says.")
    return replace(images, photos=photos), notes


def _listing(data: PreparedData, runs: Sequence[Run]) -> tuple[Selection, pd.DataFrame]:
    split, every = split_to_score(data.source, runs), data.photos("all")
    if split != "test" and "test" in data.whole_photos.own_splits:  # which has no objects
        return "test", every[every["split"] == "test"]
    return split, data.photos(split)


def _is_seen(
    data: PreparedData, photos: pd.DataFrame, runs: Sequence[Run], also_seen: Seen
) -> pd.Series:
    """On its own data, a run's split stands for the photos with objects.

    The fingerprint does not cover the other photos, so those are always compared with what it saw.
    """
    source, digests, is_empty = data.source, photos["digest"], ~photos["boxes"].map(bool)
    barred = seen_by(runs, source)
    for each in (source, data.whole_photos) if also_seen else ():
        barred |= related(also_seen, each, near=True)
    for run in runs:
        stored = run.manifest()
        near = related(run.seen(), data.whole_photos, near=bars_near_copies(stored.data))
        barred |= near & set(digests[is_empty | (stored.fingerprint != source.fingerprint)])
    return digests.isin(barred)
