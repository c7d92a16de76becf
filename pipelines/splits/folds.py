"""Cross-validation: when it stands in for drawn splits, and each image's fold."""

import numpy as np
import pandas as pd

from pipelines.settings import Undrawn

FEW_A_CLASS = 20
"""With fewer images in the median class, a validation split has two or less of each."""
MOST_IMAGES = 5000
"""Larger data is never cross-validated, however it is divided among classes and groups."""
_FEWEST_FOR_A_TEST, _MOST_FOLDS = 10, 5


def families_by_class(rows: pd.DataFrame) -> pd.Series:
    """How many independent images each label has."""
    return rows.groupby("label")["family"].nunique()


def too_small_to_draw(examples: pd.DataFrame) -> tuple[Undrawn, ...]:
    """The splits that these examples lack, and that would be too small to say anything."""
    pool, has = examples[examples["split"].isin(("", "train"))], set(examples["split"])
    sizes = families_by_class(pool)
    if "validation" in has or len(pool) > MOST_IMAGES or not sizes.median() < FEW_A_CLASS:
        return ()
    if "test" in has or (sizes.median() >= _FEWEST_FOR_A_TEST and sizes.min() > 2):
        return ("validation",)
    return ("validation", "test")


def folds_of(rows: pd.DataFrame) -> np.ndarray:
    """Each row's fold, of up to five. A family stays whole, and each class is spread evenly.

    The rows' order decides, so they should be shuffled.
    """
    labels, families = rows["label"].to_numpy(), pd.factorize(rows["family"])[0]
    if not families.any():  # a single family must be divided after all
        families = np.arange(len(rows))
    count = int(np.clip(families_by_class(rows).median(), 2, _MOST_FOLDS))
    folds, sizes = np.zeros(len(rows), int), np.zeros((count, labels.max() + 1), int)
    for members in pd.Series(families).groupby(families).indices.values():
        own = labels[members]
        folds[members] = fold = np.lexsort((sizes.sum(axis=1), sizes[:, own].sum(axis=1)))[0]
        np.add.at(sizes[fold], own, 1)
    return folds


def balanced_sample(rows: pd.DataFrame, count: int) -> np.ndarray:
    """A mask of about `count` rows. The classes take turns, so that a rare one is there in full."""
    turns = rows.groupby("label").cumcount()
    return (turns <= max(turns.nsmallest(count).max(), 1)).to_numpy()
