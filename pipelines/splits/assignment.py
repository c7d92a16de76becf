"""Training, validation and test splits that share no image.

A family is never divided. Missing splits are drawn class by class in the order of a seeded hash of
each family, so a new image moves few others.
"""

import hashlib
import logging
from collections import Counter, defaultdict
from functools import cached_property

import numpy as np
import pandas as pd

from pipelines.settings import DataSettings
from pipelines.sources.source import SPLITS, Source, Split
from pipelines.splits.families import Clusters, families_of, find_clusters
from pipelines.splits.folds import families_by_class
from scaleproof.errors import UserError
from scaleproof.wording import counted, some

_log = logging.getLogger(__name__)

_ALIKE = (
    " Copies, bursts and frames of one video count as one image. If yours only look alike, add "
    "--no-near-duplicates."
)

Families = dict[int, dict[int, int]]
"""For each family, its number of images by label."""


class Splits:
    """The examples that belong to each split."""

    def __init__(
        self, source: Source, settings: DataSettings, allow_one_class: bool = False
    ) -> None:
        self._source = source
        self._settings = settings
        self._allow_one_class = allow_one_class

    def rows(self, split: Split) -> pd.DataFrame:
        # A test split that came with the data can be scored even if the rest is unfit for training.
        given = split == "test" and split in self._source.own_splits
        examples = self.given if given else self._drawn
        return examples[examples["split"] == split]

    @cached_property
    def clusters(self) -> Clusters:
        if self._settings.rules.flipped_copies:
            return self._source.clusters
        return find_clusters(self._source.examples, flipped=False)

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Every example, with the number of its `family`."""
        source, near = self._source, None
        if self._settings.near_duplicates and source.has_signatures:
            near = self.clusters.ids
        return source.examples.assign(family=families_of(source.examples, near))

    @cached_property
    def near_duplicates(self) -> pd.DataFrame:
        """The different images of each `scene` that has several, the largest scene first."""
        if not (self._settings.near_duplicates and self._source.has_signatures):
            return pd.DataFrame()
        images = self._source.examples.assign(scene=self.clusters.ids)
        images = images.drop_duplicates("digest")
        sizes = images.groupby("scene")["scene"].transform("size")
        return images.assign(size=sizes)[sizes > 1].sort_values(
            "size", ascending=False, kind="stable"
        )

    @cached_property
    def given(self) -> pd.DataFrame:
        """The source's own splits without leaks. Images that have none count as training."""
        examples = self.examples
        if self._source.is_published:
            _report_published_repeats(examples)
            return examples.assign(split=examples["split"].replace("", "train"))
        _report_conflicting_labels(examples)
        if len(near := self.near_duplicates):
            scenes = counted(near["scene"].nunique(), "family", "families")
            _log.info(f"Found {scenes} of near duplicates, with {len(near):,} images in all.")
        rank = examples["split"].map({split: rank for rank, split in enumerate(SPLITS)})
        family_rank = rank.groupby(examples["family"]).transform("min").fillna(0)
        rank = rank.fillna(family_rank)
        examples = examples.assign(split=np.array(SPLITS)[rank.astype(int)])
        for split in SPLITS[1:]:
            _report_leaks(examples, split, (examples["split"] == split) & (rank > family_rank))
        return examples[rank == family_rank]

    @cached_property
    def _drawn(self) -> pd.DataFrame:
        examples = self.given
        self._check_classes(examples)
        shares = {
            "test": self._settings.test_fraction,
            "validation": self._settings.validation_fraction,
        }
        undrawn = self._settings.undrawn or ()
        missing = [split for split in shares if split not in {*examples["split"], *undrawn}]
        fewest = 2 if undrawn else 1  # of each class in training
        pool = in_seeded_order(examples[examples["split"] == "train"], self._settings.split_seed)
        for number, split in enumerate(missing):
            taken = draw(pool, shares[split], keep=len(missing) - number - 1 + fewest)
            chosen = (examples["split"] == "train") & examples["family"].isin(taken)
            examples = examples.assign(split=examples["split"].mask(chosen, split))
            pool = {family: labels for family, labels in pool.items() if family not in taken}
            if too_small := self._absent(examples, split):
                raise self._too_few(examples, too_small, missing)
        if undrawn:
            sizes = families_by_class(examples[examples["split"] == "train"])
            if single := [self._source.class_names[label] for label in sizes.index[sizes < fewest]]:
                raise self._too_few(examples, single, missing)
        return examples

    def _too_few(self, examples: pd.DataFrame, names: list[str], drawn: list[str]) -> UserError:
        count, uses = len(drawn) + 1, f"one for each of {', '.join(drawn)} and training"
        if self._settings.undrawn:
            count, uses = count + 1, "one to test and " * len(drawn) + "two to cross-validate"
        return UserError(
            f"Too few images to split in class {some(names, 20)}. Each class needs at least "
            f"{count} different images, or groups if there are any: {uses}. Add images or remove "
            f"the class.{_ALIKE if len(self.near_duplicates) else ''}{_group_advice(examples)}"
        )

    def _check_classes(self, examples: pd.DataFrame) -> None:
        if not (examples["split"] == "train").any():
            raise UserError(f"{self._source.location} has no training images. Add a train split.")
        if len(self._source.class_names) < 2 and not self._allow_one_class:
            advice = (
                "or find its objects with the default recipe, without --backbone none, --no-scan "
                "or --close-ups"
                if self._source.has_boxes
                else "or, if the classes are one folder further down, give that folder"
            )
            raise UserError(
                f"{self._source.location} has only one class, {some(self._source.class_names)}, "
                f"and a classifier needs two or more. Add another, {advice}."
            )
        if untrained := self._absent(examples, "train"):
            raise UserError(
                f"No training images in class {some(untrained, 20)}. Add some, remove the class, "
                "or spell it as the training split does."
            )
        for split in SPLITS[1:]:
            if (examples["split"] == split).any() and (absent := self._absent(examples, split)):
                _log.warning("The %s split has no images of class %s.", split, some(absent))

    def _absent(self, examples: pd.DataFrame, split: str) -> list[str]:
        present = set(examples["label"][examples["split"] == split].unique())
        return [name for label, name in enumerate(self._source.class_names) if label not in present]


def in_seeded_order(rows: pd.DataFrame, seed: int) -> Families:
    families: Families = defaultdict(dict)
    keys: dict[int, bytes] = {}
    columns = (rows[column].tolist() for column in ("family", "label", "group", "digest"))
    for family, label, group, digest in zip(*columns, strict=True):
        families[family][label] = families[family].get(label, 0) + 1
        # By the group's name, so that a group keeps its place when it gains an image.
        key = hashlib.sha256(f"{seed}/{group or digest}".encode()).digest()
        keys[family] = min(key, keys.get(family, key))
    return {family: families[family] for family in sorted(keys, key=keys.__getitem__)}


def draw(pool: Families, share: float, keep: int) -> set[int]:
    """Take families that hold about `share` of each class, leaving each class `keep` families."""
    sizes: Counter[int] = Counter()
    spare: dict[int, int] = defaultdict(lambda: -keep)
    for labels in pool.values():
        for label, count in labels.items():
            sizes[label] += count
            spare[label] += 1
    quota = {label: max(round(share * size), 1) for label, size in sizes.items()}
    wanted = dict(quota)
    taken: set[int] = set()

    def take(family: int) -> None:
        if all(spare[label] > 0 for label in pool[family]):
            taken.add(family)
            for label, count in pool[family].items():
                wanted[label] -= count
                spare[label] -= 1

    for family, labels in pool.items():
        if sum(abs(wanted[c]) - abs(wanted[c] - count) for c, count in labels.items()) > 0:
            take(family)
    # A class whose families all overshoot its quota still needs one: the smallest.
    if any(wanted[label] == quota[label] for label in quota):
        for family in sorted(pool, key=lambda family: sum(pool[family].values())):
            if any(wanted[label] == quota[label] for label in pool[family]):
                take(family)
    return taken


def _group_advice(examples: pd.DataFrame) -> str:
    if examples.drop_duplicates("digest")["group"].replace("", None).dropna().is_unique:
        return ""
    return (
        " The images of one group, such as a patient or a video, stay together. Choose other "
        "groups with --group-column, or give --group-column none if the images are independent."
    )


def _report_leaks(examples: pd.DataFrame, split: str, leaked: pd.Series) -> None:
    if not leaked.any():
        return
    earlier = "training" if split == "validation" else "training or validation"
    relation = "identical to, nearly identical to or in a group with"
    if leaked.sum() == (examples["split"] == split).sum():
        raise UserError(
            f"Every {split} image is {relation} a {earlier} image, so a score on them would mean "
            f"nothing. Give other {split} images, or none to have them drawn.{_ALIKE}"
            + _group_advice(examples)
        )
    files = examples["source"][leaked]
    if "box" in examples:  # a photo once, for all of its objects
        files = files.str.rpartition("#")[0].drop_duplicates()
    _log.warning(
        "Leaving %s out of the score, as %s %s images: %s.",
        counted(leaked.sum(), f"{split} image"),
        relation,
        earlier,
        some(files, 10),
    )


def _report_published_repeats(examples: pd.DataFrame) -> None:
    test = examples["split"] == "test"
    if (repeats := test & examples["digest"].isin(examples["digest"][~test])).any():
        _log.warning(
            "Keeping the published test split whole, though other splits repeat %s of it: %s.",
            counted(repeats.sum(), "image"),
            some(examples["source"][repeats]),
        )


def _report_conflicting_labels(examples: pd.DataFrame) -> None:
    conflicts = examples[
        examples.groupby(["digest", *{"box"} & set(examples)])["label"].transform("nunique") > 1
    ]
    if len(conflicts):
        _log.warning(
            "Identical images have different labels, so some of these are wrong: %s.",
            some(conflicts.sort_values("digest", kind="stable")["source"], 20),
        )
