import numpy as np
import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.sources.spellings import group_name
from scaleproof.errors import UserError


@pytest.fixture(params=["folder", "table", "arrays"])
def labelled(request, tmp_path, save_photo):
    """Open a source of each kind that has one image for each label."""

    def save_and_open(labels, **flags):
        names = [f"{label}/{number}.png" for number, label in enumerate(labels)]
        images = [save_photo(tmp_path / "folder" / name) for name in names]
        rows = [f"folder/{name},{label}" for name, label in zip(names, labels, strict=True)]
        (tmp_path / "table.csv").write_text("\n".join(["path,label", *rows]))
        np.savez(tmp_path / "arrays.npz", x_train=images, y_train=labels)
        source = open_source(DataSettings(str(next(tmp_path.glob(f"{request.param}*"))), **flags))
        return source, images

    return save_and_open


@pytest.mark.parametrize(
    ("labels", "flags", "classes"),
    [
        (["Cat", "cat", "Cat", "dog", "dog "], {}, ("Cat", "dog")),
        (["café", "cafe\u0301", "No", "no"], {}, ("café", "no")),
        (["A", "a", "B", "b", "7"], {}, ("7", "A", "B", "a", "b")),
        (["A", "a", "B", "b"], {"label_case": "ignore"}, ("a", "b")),
        (["Cat", "cat"], {"label_case": "keep"}, ("Cat", "cat")),
        (["Cat", "cat"], {"reading_version": 1}, ("Cat", "cat")),
    ],
)
def test_spellings_of_a_label_are_one_class(labelled, labels, flags, classes):
    source, _ = labelled(labels, **flags)
    assert (source.class_names, len(source.examples)) == (classes, len(labels))


@pytest.mark.parametrize("labels", ["M m F f", "A A A A a B B B B b", "CO Co Fe", "x_A x_a y"])
def test_unclear_letter_case_is_left_to_the_user(labelled, labels):
    with pytest.raises(UserError, match=r"--label-case ignore .* --label-case keep"):
        labelled(labels.split())


def test_classes_keeps_only_those_named(labelled):
    source, images = labelled(["ant", "cat", "dog", "fox"], classes=("fox", "Cat"))
    assert (source.class_names, source.examples["label"].tolist()) == (("cat", "fox"), [0, 1])
    np.testing.assert_array_equal([source.load(r, 3) for r in source.examples.index], images[1::2])
    with pytest.raises(UserError, match=r"'dgo'.*'ant', 'cat', 'dog', 'fox'. Did you mean 'dog'"):
        labelled(["ant", "cat", "dog", "fox"], classes=("cat", "dgo"))


def test_classes_goes_by_the_given_names_and_reads_no_other_file(photo_folder):
    root = photo_folder({"0": 1, "1": 1, "2": 1})
    (root / "1/0.png").write_text("broken")
    source = open_source(DataSettings(str(root), class_names=("z", "y", "x"), classes=("x", "z")))
    assert source.class_names == ("z", "x")
    assert source.examples["source"].tolist() == ["0/0.png", "2/0.png"]


def test_spellings_of_a_group_are_one_and_others_are_not():
    groups = [
        ["1", "1.0", "01", " 1 ", "+1", "1,0", "1.00E+00", "\uff11"],
        ["1000", "1,000", "1e3"],
        ["patient-1", "Patient-01", "PATIENT - 1", "patient-1.0"],
        ["José 2", "jose\u0301\xa02", "josé2"],
        *(["10"], ["1.5", "1.50"], ["1.05"], ["v1.5"], ["v1.05"], ["1 23"], ["12 3"], ["0"], [""]),
        *([f"{10**30}", f"{10**30}.0"], [f"{10**30 + 1}"], ["patient-10"], ["patient-100"]),
    ]
    names = [{*map(group_name, spellings)} for spellings in groups]
    assert [len(alike) for alike in names] == [1] * len(groups)
    assert len(set().union(*names)) == len(groups)


@pytest.mark.parametrize("data", ["", "labels.csv"])
def test_a_pattern_gives_the_groups(tmp_path, save_photo, data):
    names = ["a/P01_x.png", "a/p1_y.png", "b/p2_x.png"]
    for name in names:
        save_photo(tmp_path / name)
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"{n},{n[0]}\n" for n in names))

    def groups(pattern):
        source = open_source(DataSettings(str(tmp_path / data), group_pattern=pattern))
        return source.examples["group"].tolist()

    assert groups(r"/(\w\d+)_") == ["p1", "p1", "p2"]
    for pattern, message in [
        ("(p", "no regular expression"),
        (r"p\d", "has no capture"),
        (r"(p\d)", "nothing in 1 path: 'a/P01_x.png'"),
    ]:
        with pytest.raises(UserError, match=message):
            groups(pattern)


def test_groups_are_never_silently_ignored(photo_folder):
    with pytest.raises(UserError, match="--group-column does nothing"):
        open_source(DataSettings(str(photo_folder({"a": 1})), group_column="patient"))
    with pytest.raises(UserError, match="--group-pattern does nothing"):
        open_source(DataSettings(group_pattern="(a)"))
