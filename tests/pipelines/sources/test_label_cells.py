import pytest

from scaleproof.errors import UserError

TAGS = ["daisy", "roses", "tulips", "daisy roses", "roses daisy", "roses tulips"]


def labels_of(source):
    return [source.class_names[label] for label in source.examples["label"]]


@pytest.mark.parametrize(
    "labels",
    [
        TAGS,
        *(["cat", "dog", f"cat{separator}dog"] for separator in (*" ,;|+/", ", ")),
        ["No Finding", "Mass", "Effusion|Mass"],
        ["cat,dog", "dog,fox", "fox,cat"],
        ["16 0", "7 1 0", "16", "0", "5"],
        ["clear road", "haze road", "clear road water", "haze road water", "clear haze road"],
        ["cat", '["cat", "dog"]'],
        ["['cat']", "['cat', 'dog']"],
        ["['cat']", "['cat' 'dog']"],
        ["[1]", "[1 3]"],
        ["cat", '{"choices": ["cat", "dog"]}'],
        ["cat", '[{"taxonomy": [["pet", "cat"], ["pet", "dog"]]}]'],
    ],
)
def test_several_labels_in_a_cell_are_refused(with_columns, labels):
    with pytest.raises(UserError, match="several labels"):
        with_columns({"labels": labels})
    assert labels_of(with_columns({"labels": labels}, multi_label_check=False)) == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["fox", "red fox", "arctic fox"],
        ["baseball", "bat", "baseball bat", "fire truck", "hot dog"],
        ["ace of clubs", "ace of spades", "two of clubs", "two of spades", "joker"],
        ["red shirt", "blue shirt", "red dress", "blue dress"],
        ["milk chocolate", "chocolate milk"],
        ["apple", "apple, sliced", "tench, Tinca tinca"],
        ["animal|cat", "animal|dog", "plant|oak"],
        ["3+4", "4+3", "3+3", "A+", "A"],
        ["[blank]", "(other)", "cat"],
    ],
)
def test_names_of_several_words_stay_classes(with_columns, labels):
    assert labels_of(with_columns({"labels": labels})) == labels


def test_the_single_tags_can_be_chosen_and_a_stored_run_keeps_all(with_columns):
    assert labels_of(with_columns({"tags": TAGS}, classes=("daisy", "roses"))) == TAGS[:2]
    assert labels_of(with_columns({"labels": TAGS}, reading_version=4)) == TAGS


def test_a_list_of_one_label_is_that_label(with_columns):
    labels = ['["red fox"]', "['cat']", "[7]", '[{"taxonomy": [["pet", "dog"]]}]']
    assert labels_of(with_columns({"label": labels})) == ["red fox", "cat", "7", "pet / dog"]
    assert labels_of(with_columns({"label": labels}, reading_version=4)) == labels
    with pytest.raises(UserError, match=r"Line 3 .* an annotation in place of a class"):
        with_columns({"label": ["cat", '[{"format": "rle", "brushlabels": ["cat"]}]']})


def test_one_photo_in_rows_of_different_labels_is_refused(with_columns):
    paths = "0.png 1.png ./0.png"
    with pytest.raises(UserError, match=r"0\.png' has several labels, 'cat', 'fox'"):
        with_columns({"path": paths, "label": "cat dog fox"})
    assert with_columns({"path": paths, "label": "cat dog Cat"}).class_names == ("cat", "dog")


@pytest.mark.parametrize(
    "columns",
    [
        {"cat": "1 0 1", "dog": "0 1 0"},
        {"cat": "1.0 0.0 1.0", "dog": "0.0 1.0 0.0", "UNK": "0.0 0.0 0.0", "is_test": "0 0 1"},
        {"label_cat": "True False True", "label_dog": "False True False", "age": "31 45 0"},
    ],
)
def test_one_hot_columns_are_the_classes(with_columns, columns):
    source = with_columns(columns, labelled=False)
    assert (source.class_names, labels_of(source)) == (("cat", "dog"), ["cat", "dog", "cat"])


@pytest.mark.parametrize(
    ("dog", "message"), [("0 1 1", "4 .* several"), ("0 0 0", "3 .* no label")]
)
def test_other_than_one_hot_column_is_refused(with_columns, dog, message):
    with pytest.raises(UserError, match=f"Line {message}"):
        with_columns({"cat": "1 0 1", "dog": dog}, labelled=False)
