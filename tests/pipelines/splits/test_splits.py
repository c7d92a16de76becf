import shutil
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipelines.settings import DataSettings
from pipelines.sources import Source, open_source
from pipelines.splits.assignment import Splits
from scaleproof.errors import UserError

SPLITS = ("train", "validation", "test")


def listed(rows, classes="ab", published=False):
    """A source of (label, digest, split, group) rows, with no pixels behind them."""
    examples = pd.DataFrame(rows, columns=["label", "digest", "split", "group"])
    examples["source"] = [f"image-{number}" for number in examples.index]
    return Source("listed", "listed", tuple(classes), examples, None, is_published=published)


def distinct(counts, split=""):
    return [(c, f"{split}{c}/{n}", split, "") for c, size in enumerate(counts) for n in range(size)]


def split(source, column="digest", **flags):
    splits = Splits(source, DataSettings(**flags))
    return {name: splits.rows(name)[column].tolist() for name in SPLITS}


def test_each_class_is_split_in_proportion():
    labels = split(listed(distinct([100, 50, 3]), "abc"), "label")
    assert Counter(labels["test"]) == {0: 20, 1: 10, 2: 1}
    assert Counter(labels["validation"]) == {0: 8, 1: 4, 2: 1}
    assert Counter(labels["train"]) == {0: 72, 1: 36, 2: 1}


def test_the_draw_follows_the_seed_and_not_the_order():
    rows = distinct([40, 40])
    first = set(split(listed(rows))["test"])
    assert set(split(listed(rows[::-1]))["test"]) == first
    assert set(split(listed(rows), split_seed=1)["test"]) != first


def test_a_new_image_moves_no_training_image_into_the_test_split():
    rows = distinct([42, 42])
    before = split(listed(rows))
    for number in range(10):
        after = split(listed([*rows, (0, f"new-{number}", "", "")]))
        assert not set(after["test"]) & set(before["train"])
        assert len(set(after["test"]) ^ set(before["test"])) <= 2


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from("pqrstuvw"), st.sampled_from(["", *"ghijk"])),
        max_size=30,
    )
)
def test_no_content_or_group_is_divided_and_no_image_is_lost(tangled):
    source = listed(distinct([3, 3]) + [(c, digest, "", group) for c, digest, group in tangled])
    splits = Splits(source, DataSettings())
    rows = pd.concat([splits.rows(name) for name in SPLITS])
    assert sorted(rows.index) == list(source.examples.index)
    assert (rows.groupby("digest")["split"].nunique() == 1).all()
    assert (rows[rows["group"] != ""].groupby("group")["split"].nunique() == 1).all()
    assert (rows.groupby("split")["label"].nunique() == 2).all()


def test_three_large_groups_go_one_to_each_split():
    rows = [(c, f"{g}{c}{n}", "", g) for g in "ghi" for c in (0, 1) for n in range(20)]
    assert [len(set(groups)) for groups in split(listed(rows), "group").values()] == [1, 1, 1]


def test_given_splits_are_kept_and_only_the_missing_one_is_drawn():
    own_validation = distinct([2, 2], "validation")
    drawn = split(listed(distinct([10, 10], "train") + own_validation))
    assert drawn["validation"] == [row[1] for row in own_validation]
    assert (len(drawn["train"]), len(drawn["test"])) == (16, 4)


def test_a_row_without_a_split_follows_its_group():
    rows = [*distinct([5, 5]), (0, "x", "test", "g"), (1, "y", "", "g")]
    assert split(listed(rows))["test"] == ["x", "y"]


def test_a_group_across_given_splits_is_left_out_of_the_score(caplog):
    rows = [(0, "x", "train", "g"), (0, "y", "test", "g")]
    assert (
        "y"
        not in split(listed(rows + distinct([5, 5], "train") + distinct([1, 1], "test")))["test"]
    )
    assert "image-1" in caplog.text


def test_copies_across_given_splits_are_reported_and_not_scored(photo_folder, caplog):
    root = photo_folder({f"{s}/{c}": 3 for s in ("train", "val", "test") for c in "ab"})
    shutil.copy(root / "train/a/0.png", root / "val/a/copy.png")
    shutil.copy(root / "val/b/0.png", root / "test/b/copy.png")
    Image.open(root / "train/a/1.png").save(root / "test/a/resaved.bmp")
    names = split(open_source(DataSettings(str(root))), "source")
    assert [len(names[name]) for name in SPLITS] == [6, 6, 6]
    for name in ("val/a/copy.png", "test/b/copy.png", "test/a/resaved.bmp"):
        assert name in caplog.text


def test_a_published_set_keeps_its_shared_images(caplog):
    rows = [*distinct([5, 5], "train"), (0, "train0/0", "test", ""), (1, "other", "test", "")]
    assert split(listed(rows, published=True))["test"] == ["train0/0", "other"]
    assert "repeat 1 image of it: 'image-10'" in caplog.text
    assert split(listed(rows))["test"] == ["other"]


def test_one_image_under_two_labels_is_reported(caplog):
    split(listed([(0, "same", "", ""), (1, "same", "", ""), *distinct([5, 5])]))
    assert "different labels" in caplog.text
    assert "'image-0', 'image-1'" in caplog.text


def test_a_test_split_alone_can_be_scored_but_not_trained_on():
    splits = Splits(listed(distinct([2, 2], "test")), DataSettings())
    assert len(splits.rows("test")) == 4
    with pytest.raises(UserError, match="no training images"):
        splits.rows("train")


@pytest.mark.parametrize(
    ("rows", "classes", "message"),
    [
        (distinct([9]), ["cat"], "only one class, 'cat'"),
        (distinct([9, 2]), ["cat", "dog"], "Too few images to split in class 'dog'.*at least 3"),
        ([*distinct([9]), *[(1, "same", "", "")] * 9], ["cat", "dog"], "split in class 'dog'"),
        (
            distinct([9], "train") + distinct([1, 1], "test"),
            "ab",
            "No training images in class 'b'",
        ),
        ([*distinct([5, 5], "train"), (0, "train0/0", "test", "")], "ab", "Every test image is"),
    ],
)
def test_data_that_cannot_be_split_is_explained(rows, classes, message):
    with pytest.raises(UserError, match=message):
        split(listed(rows, classes))
