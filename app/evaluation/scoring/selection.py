"""Which images are scored: never one that a compared run has seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from app.runs import Run
from app.runs.earlier import bars_near_copies, may_split_near_copies
from pipelines.records.prepared import PreparedData, Selection
from pipelines.sources import Source
from pipelines.splits.families import Seen, families_of, find_clusters
from pipelines.views.scenes import why_left_out
from scaleproof.errors import UserError
from scaleproof.wording import counted, some

SEEN = "trained or validated on, or near copies or group mates of those"
VALIDATION_NOTE = "The data has no test split, so its validation split is scored."


@dataclass(frozen=True)
class Images:
    """The examples of a split that may be scored."""

    split: Selection
    examples: pd.DataFrame
    photos: pd.DataFrame | None = None
    """The whole photos, for the protocol of that name."""


def choose_images(
    data: PreparedData,
    runs: Sequence[Run],
    per_class: int | None = None,
    seed: int = 0,
    also_seen: Seen | None = None,
) -> tuple[Images, list[str]]:
    """The images to score, and notes on those that are left out."""
    split = split_to_score(data.source, runs)
    listing = data.rows(split)
    barred = seen_by(runs, data.source)
    barred |= related(also_seen, data.source, near=True) if also_seen else set()
    chosen = ~listing["digest"].isin(barred).to_numpy()
    if not chosen.any():
        raise all_seen_error(len(chosen), runs)
    notes = [VALIDATION_NOTE] if split == "validation" else []
    if not chosen.all():
        notes.append(f"Left out {counted((~chosen).sum(), 'image')} that a run has {SEEN}.")
    if split == "all" and (vanished := count_vanished(runs, data.source, data.kept_classes)):
        notes.append(
            f"The data no longer has {counted(vanished, 'image')} that a run has seen. If they "
            "were much changed, they pass for new images and the score is too high."
        )
    if split == "test" and (copies := _kept_copies(runs, data.source, listing[chosen])):
        notes.append(
            "A run from an earlier release keeps its own split, which has near copies of "
            f"{counted(copies, 'test image')} in training. Train it again for an honest score."
        )
    labels = listing["label"].to_numpy()
    if per_class:
        chosen = sample_by_class(labels, chosen, per_class, seed)
        sample = counted(per_class, "image")
        notes.append(f"A random sample of {sample} a class is scored, with seed {seed}.")
    counts = np.bincount(labels[chosen], minlength=len(data.class_names))
    if short := list(compress(data.class_names, counts < (per_class or 1))):
        amount = "Fewer" if per_class else "No"
        notes.append(f"{amount} images are left to score in class {some(short)}.")
    return Images(split, listing[chosen]), notes


def all_seen_error(count: int, runs: Sequence[Run] = ()) -> UserError:
    advice = ", or compare runs of one --split-seed"
    if whole := [run.name for run in runs if run.manifest().data.lacks_test]:
        advice = f". {whole[0]} kept no test images, and its own report is cross-validated"
    return UserError(
        f"All {count:,} images are ones that a run has {SEEN}, so a score on them would mean "
        f"nothing. Give other images with --data{advice}."
    )


def note_on_scenes(data: PreparedData, images: Images) -> str:
    """How many objects `scenes` scores, and why not the others."""
    reasons = why_left_out(data.rows(images.split))[images.examples.index].value_counts()
    scored, total = reasons.pop("") if "" in reasons else 0, counted(len(images.examples), "object")
    left_out = " and ".join(f"{count:,} {reason}" for reason, count in reasons.items())
    return f"The protocol scenes scores {scored:,} of {total}." + (
        f" It leaves out {left_out}; the protocol unscaled counts them all." if left_out else ""
    )


def split_to_score(source: Source, runs: Sequence[Run]) -> Selection:
    """The test split if there is one; otherwise all that could be new to the models."""
    if "test" in source.own_splits:
        return "test"
    if runs:
        # Changed data would be split anew, so only the runs' own records can say what is unseen.
        run = runs[0].manifest()
        has_test = run.fingerprint == source.fingerprint and not run.data.lacks_test
        return "test" if has_test else "all"
    return "validation" if "validation" in source.own_splits else "all"


def seen_by(runs: Sequence[Run], source: Source) -> set[str]:
    """The digests that these runs must not be scored on. On its own data, a run's split stands."""
    found: set[str] = set()
    for run in runs:
        stored = run.manifest()
        is_own = stored.fingerprint == source.fingerprint
        found |= related(run.seen(), source, near=bars_near_copies(stored.data) and not is_own)
    return found


def related(seen: Seen, source: Source, *, near: bool) -> set[str]:
    """The digests of the source's images that were seen, or are of one family with such images."""
    examples, scenes = source.examples, None
    is_seen = examples["digest"].isin(seen.keys()).to_numpy()
    if source.is_published and "test" in source.own_splits:
        # Its test split stays whole, even where it repeats one of its own training images.
        is_seen = is_seen & ~examples["digest"].isin(
            examples["digest"][examples["split"] != "test"]
        )
    if near and source.has_signatures:
        clusters = find_clusters(examples, seen)
        scenes, is_seen = clusters.ids, is_seen | clusters.resembles_seen
    families = families_of(examples, scenes)
    return set(examples["digest"][np.isin(families, families[is_seen])])


def _kept_copies(runs: Sequence[Run], source: Source, scored: pd.DataFrame) -> int:
    earlier = [run.seen() for run in runs if may_split_near_copies(run)]
    copies = set().union(*(related(seen, source, near=True) for seen in earlier))
    return int(scored["digest"].isin(copies).sum())


def count_vanished(runs: Sequence[Run], source: Source, kept: Sequence[str] | None = None) -> int:
    """Images that runs saw in this very place and that are gone, perhaps saved anew.

    If only some of a run's classes are `kept`, the others' images would all seem to be gone.
    """
    own = [run for run in runs if run.manifest().data.data == source.location]
    if kept:
        own = [run for run in own if {*run.manifest().class_names} <= {*source.class_names}]
    gone = set().union(*(run.seen().keys() for run in own)) - set(source.examples["digest"])
    if gone and source.whole_photos:
        gone -= set(source.whole_photos().examples["digest"])
    return len(gone)


def sample_by_class(labels: np.ndarray, among: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A mask of `count` images of each class, or of all that a smaller class has in `among`."""
    shuffled = pd.Series(labels)[among].sample(frac=1, random_state=np.random.default_rng(seed))
    return np.isin(np.arange(len(labels)), shuffled.groupby(shuffled).head(count).index)
