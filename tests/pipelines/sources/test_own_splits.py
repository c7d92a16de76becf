import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.splits.assignment import Splits
from scaleproof.errors import UserError

LETTERS = {"train": "L", "validation": "V", "test": "T", "": "-"}


def letters(source):
    return "".join(source.examples["split"].map(LETTERS))


def test_the_marked_images_are_the_test_split(with_columns):
    source = with_columns({"is_test": [int(number < 6) for number in range(20)]})
    tested = Splits(source, DataSettings()).rows("test")["source"]
    assert tested.tolist() == [f"{number}.png" for number in range(6)]


@pytest.mark.parametrize(
    ("columns", "splits"),
    [
        ({"isTest": "False False False True"}, "LLLT"),
        ({"test_set": ["", "", "", "x"]}, "LLLT"),
        ({"is_training_image": "1.0 1.0 1.0 0.0"}, "LLLT"),
        ({"is_valid": "no no no yes"}, "LLLV"),
        ({"holdout_flag": "0 0 0 1"}, "LLLT"),
        ({"train": "1 1 0 0", "val": "0 0 1 0", "test": "0 0 0 1"}, "LLVT"),
        ({"Usage": "Training Training PublicTest PrivateTest"}, "LLVT"),
        ({"data set": "train train valid test"}, "LLVT"),
        ({"split": "train train dev eval"}, "LLVT"),
        ({"split": "train train eval test"}, "LLVT"),
        ({"is_test": "0 0 0 1", "fold": "0 1 2 -1"}, "LLLT"),
        ({"split": "train train train test", "fold": "0 1 2 0"}, "LLLT"),
        ({"split": "train train train test", "is_val": "0 0 1 0"}, "LLVT"),
        ({"split": "train train val val", "old": "test train test train"}, "LLVV"),
        ({"path": "x/train/0.png x/train/1.png x/val/2.png x/test_images/3.png"}, "LLVT"),
        ({"is_valid": "1 1 1 0", "dataset": "rosendahl vidir vidir vienna"}, "----"),
        ({"usage": "casual sports casual formal", "vehicle": "bus train bus car"}, "----"),
        ({"path": "train/0.png test/1.png", "label": "train test"}, "--"),
    ],
)
def test_splits_that_are_plainly_given_are_kept(with_columns, columns, splits):
    assert letters(with_columns(columns)) == splits


@pytest.mark.parametrize("heading", ["fold", "kfold", "cv_fold", "partition", "split", "set"])
def test_the_user_says_which_fold_to_test_on(with_columns, heading):
    columns = {heading: "0 1 2 0.0"}
    with pytest.raises(UserError, match=rf"'{heading}' --test-fold VALUE.*--split-column none"):
        with_columns(columns)
    assert letters(with_columns(columns, test_fold="0")) == "TLLT"
    folds = {"split_column": heading.upper(), "test_fold": "2", "validation_fold": "1"}
    assert letters(with_columns(columns, **folds)) == "LVTL"
    assert letters(with_columns(columns, split_column="none")) == "----"


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"is_test": "0 0 1 #N/A"}, {}, "'is_test' marks a split, but holds '#N/A'"),
        ({"test": "0 0 0 1"}, {}, "'test' seems to split"),
        ({"a": "train test", "b": "test train"}, {}, "'a', 'b' give different splits"),
        ({"stage": "train test extra"}, {}, "'stage' gives splits, but holds 'extra'"),
        ({"fold": "0 1"}, {"test_fold": "5"}, "no fold '5'. Choose from '0', '1'"),
        ({"fold": "0 1"}, {"test_fold": "1", "validation_fold": "1"}, "the same fold"),
        ({"fold": "0 1"}, {"split_column": "part"}, "no column 'part' for --split-column.*'fold'"),
        ({"site": "0 1"}, {"test_fold": "1"}, "Name the column"),
    ],
)
def test_unclear_splits_are_explained(with_columns, columns, flags, message):
    with pytest.raises(UserError, match=message):
        with_columns(columns, **flags)


def test_ids_take_the_split_of_the_folder_that_they_are_found_in(tmp_path, save_photo):
    for name in ("train/1.png", "train/2.png", "test/3.png"):
        save_photo(tmp_path / name)
    (tmp_path / "labels.csv").write_text("id,label\n1,a\n2,b\n3,a")
    assert letters(open_source(DataSettings(str(tmp_path / "labels.csv")))) == "LLT"


def test_split_folders_may_lie_within_the_classes(photo_folder, caplog):
    root = str(
        photo_folder({f"{label}/{split}": 1 for label in "ab" for split in ("test", "train")})
    )
    assert letters(open_source(DataSettings(root))) == "TLTL"
    assert "only folders" not in caplog.text
    assert letters(open_source(DataSettings(root, reading_version=4))) == "----"


@pytest.mark.parametrize("name", ["holdout", "test_set"])
def test_no_split_is_drawn_in_place_of_one_with_another_name(photo_folder, name):
    root = str(photo_folder({"train/a": 1, "val/a": 1, f"{name}/a": 1}))
    with pytest.raises(UserError, match=f"{name} seems to be a split. Rename it to test"):
        open_source(DataSettings(root))
    assert letters(open_source(DataSettings(root, reading_version=4))) == "LV"


def test_a_stored_run_draws_its_splits_as_it_did(with_columns):
    assert letters(with_columns({"is_test": "0 1", "fold": "0 1"}, reading_version=4)) == "--"
