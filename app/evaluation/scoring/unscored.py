"""Images that may choose how a model from elsewhere is fed and read, because none is scored."""

import numpy as np
import pandas as pd

from app.evaluation.scoring.selection import Images
from pipelines.records.prepared import PreparedData

_IMAGES, _FEWEST_PER_CLASS = 150, 4
_MOST_SET_ASIDE = 1 / 3


def unscored_sample(
    data: PreparedData, images: Images, *, may_set_aside: bool
) -> tuple[pd.DataFrame, Images]:
    """A sample with no test image and no relative of a scored one, and the images left to score.

    A class that has too few such images gives up some scored ones, unless those are a test split.
    """
    every, scored = data.rows("all"), images.examples
    is_test = every["split"] == "test"
    if images.split == "test":
        is_test |= every.index.isin(data.rows("test").index)
    barred = {*scored["family"], *every["family"][is_test]}
    per_class = max(_IMAGES // len(data.class_names), _FEWEST_PER_CLASS)
    sample = _some_of_each(every[~every["family"].isin(barred)], per_class)
    if may_set_aside and images.split != "test":
        have = np.bincount(sample["label"], minlength=len(data.class_names))
        aside = _set_aside(scored, np.where(have < _FEWEST_PER_CLASS, per_class - have, 0))
        sample = _some_of_each(pd.concat([sample, scored[aside]]), per_class)
        if (photos := images.photos) is not None:
            photos = photos[~photos["digest"].isin(scored["digest"][aside])]
        images = Images(images.split, scored[~aside], photos)
    return sample.sort_index(), images


def _some_of_each(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    shuffled = rows.sample(frac=1, random_state=0).drop_duplicates(["digest", "label"])
    return shuffled.groupby("label").head(count)


def _set_aside(scored: pd.DataFrame, wanted: np.ndarray) -> np.ndarray:
    """A mask of whole families, with the `wanted` images of each class where it can spare them."""
    labels, classes = scored["label"].to_numpy(), len(wanted)
    spare = np.floor(_MOST_SET_ASIDE * np.bincount(labels, minlength=classes))
    families = list(scored.groupby("family").indices.values())
    aside, taken = np.zeros(len(scored), bool), np.zeros(classes, int)
    for at in np.random.default_rng(0).permutation(len(families)):
        if (taken >= np.minimum(wanted, spare)).all():
            break
        counts = np.bincount(labels[families[at]], minlength=classes)
        if counts[taken < wanted].any() and (taken + counts <= spare).all():
            aside[families[at]] = True
            taken += counts
    return aside
