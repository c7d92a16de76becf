"""The sentence on recall against size must be true of the objects."""

import numpy as np
import pandas as pd

from app.evaluation.metrics.recall import Recall, as_answers


def sentence(sizes, is_found):
    rows = as_answers(is_found, pd.Series(range(len(sizes))), np.arange(len(sizes)) // 3)
    rows = rows.assign(model="", object_pixels=sizes)
    return Recall(rows, "object_pixels").sizes_found()


SIZES = np.random.default_rng(0).permutation(np.repeat(np.arange(10, 50), 5))
MOSTLY = np.arange(200) % 20 > 0


def test_it_starts_where_recall_holds():
    is_found = MOSTLY & (SIZES >= 25)
    said = sentence(SIZES, is_found)
    assert said.startswith(f"{is_found[SIZES >= 25].mean():.0%} of objects from 25 pixels up (")
    assert ", but 0% below 25 pixels (" in said
    assert said.endswith("The objects measure 10 to 49 pixels.")


def test_it_does_not_say_up_if_large_objects_are_missed():
    said = sentence(SIZES, (SIZES >= 18) & (SIZES < 40))
    assert said.startswith("100% of objects from 18 to 40 pixels (")
    assert " and 0% from 40 pixels up (" in said


def test_without_a_clear_fall_it_gives_the_weakest_range_too():
    said = sentence(SIZES, MOSTLY)
    assert said.startswith("95% of objects from 10 pixels up (")
    assert "with no clear fall at any size: the lowest is" in said


def test_one_miss_is_not_rounded_away():
    assert sentence(np.tile(SIZES, 2), np.arange(400) > 0).startswith("99.8% of objects")
