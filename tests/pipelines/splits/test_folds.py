import numpy as np
import pandas as pd
import pytest

from pipelines.splits.folds import folds_of, too_small_to_draw


def rows(sizes, **splits):
    labels = np.repeat(range(len(sizes)), sizes)
    table = pd.DataFrame({"label": labels, "family": range(len(labels)), "split": "train"})
    extra = [pd.DataFrame({"label": [0], "family": [-1], "split": split}) for split in splits]
    return pd.concat([table, *extra]).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("examples", "undrawn"),
    [
        (rows([2, 2]), ("validation", "test")),
        (rows([5, 5, 5, 150]), ("validation", "test")),
        (rows([15, 15, 2]), ("validation", "test")),
        (rows([15, 15, 3]), ("validation",)),
        (rows([5, 5], test=True), ("validation",)),
        (rows([5, 5], validation=True), ()),
        (rows([20, 20]), ()),
        (rows([5, 5, 5000]), ()),
        (rows([30, 30]).assign(family=lambda each: each["family"] // 10), ("validation", "test")),
    ],
)
def test_only_small_data_goes_without_the_splits_that_it_lacks(examples, undrawn):
    assert too_small_to_draw(examples) == undrawn


@pytest.mark.parametrize(("sizes", "count"), [([2, 2, 2], 2), ([3, 3], 3), ([2, 7, 40], 5)])
def test_each_class_is_spread_evenly_over_the_folds(sizes, count):
    examples = rows(sizes)
    table = pd.crosstab(examples["label"].to_numpy(), folds_of(examples))
    assert table.columns.tolist() == [*range(count)]
    assert (table.max(axis=1) - table.min(axis=1) <= 1).all()


def test_a_family_stays_in_one_fold():
    examples = rows([30, 30]).assign(family=lambda each: each["family"] % 11)
    assert (examples.assign(fold=folds_of(examples)).groupby("family")["fold"].nunique() == 1).all()
