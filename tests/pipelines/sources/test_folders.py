import os
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from pipelines.settings import DataSettings
from pipelines.sources import open_source, photos
from scaleproof.errors import UserError


def opened(root, **flags):
    return open_source(DataSettings(str(root), **flags))


def by_name(source, column):
    return dict(zip(source.examples["source"], source.examples[column], strict=True))


def test_class_folders_hold_images_of_any_name_at_any_depth(tmp_path, save_photo, monkeypatch):
    names = ["=1+1/IMG 1.PNG", "<b>/2020/май/猫.png", "007/a.png"]
    pixels = {name: save_photo(tmp_path / "my photos" / name, (5, len(name))) for name in names}
    monkeypatch.chdir(tmp_path)
    source = opened("my photos/")
    assert (source.name, source.location) == ("my-photos", str(tmp_path / "my photos"))
    assert source.class_names == ("007", "<b>", "=1+1")
    assert by_name(source, "label") == dict(zip(names, (2, 1, 0), strict=True))
    assert (source.own_splits, source.native_size, source.is_photos) == (set(), None, True)
    for row, name in source.examples["source"].items():
        np.testing.assert_array_equal(source.load(row, 3), pixels[name])


def test_litter_changes_nothing(photo_folder):
    root = photo_folder({"train/a": 2, "train/b": 2, "test/a": 1})
    clean = opened(root).fingerprint
    for folder in (root, root / "train", root / "train/a"):
        for name in (
            ".DS_Store",
            "Thumbs.db",
            "._0.png",
            "notes.txt",
            "__MACOSX/a/0.png",
            ".git/x.png",
        ):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("not an image")
    (root / "train/a/loop").symlink_to(root / "train")
    assert opened(root).fingerprint == clean


@pytest.mark.parametrize("word", ["val", "Valid", "VALIDATION"])
def test_split_folders_are_known_in_any_case(photo_folder, word):
    source = opened(photo_folder({"Train/a": 1, "Train/b": 1, f"{word}/a": 1, "TEST/b": 1}))
    assert source.class_names == ("a", "b")
    assert by_name(source, "split") == {
        "Train/a/0.png": "train",
        "Train/b/0.png": "train",
        f"{word}/a/0.png": "validation",
        "TEST/b/0.png": "test",
    }


def test_train_beside_bus_is_a_class(photo_folder, caplog):
    source = opened(photo_folder({"bus": 1, "train": 1, "train/steam": 1}))
    assert (source.class_names, source.own_splits) == (("bus", "train"), set())
    assert "Taking 'train' as a class" in caplog.text


def test_a_folder_of_notes_is_no_class_but_one_of_raw_photos_is_an_empty_one(photo_folder, caplog):
    root = photo_folder({"cat": 1, "dog": 1, "docs/old": 0})
    for name in ("docs/LICENSE", "docs/old/Notes.TXT"):
        (root / name).write_text("words")
    assert opened(root).class_names == ("cat", "dog")
    assert "docs, which holds notes" in caplog.text
    (root / "docs/1.CR2").write_text("a raw photo")
    with pytest.raises(UserError, match="No images in class 'docs'"):
        opened(root)


@pytest.mark.parametrize("above", ["", "train/"])
def test_results_written_among_the_photos_change_nothing(photo_folder, above):
    root = photo_folder({f"{above}cat": 1, f"{above}dog": 1})
    clean = opened(root).fingerprint
    photo_folder({"runs/photos-jitter": 3, "saved_models/photos-jitter/1": 0, "scores": 3})
    (root / "scores/scales.csv").touch()
    assert opened(root).fingerprint == clean


def test_names_that_only_resemble_results_or_splits_are_classes(photo_folder):
    names = ("bullet train", "runs", "test negative", "test positive")
    assert opened(photo_folder(dict.fromkeys(names, 1))).class_names == names


def test_images_in_no_class_are_reported(photo_folder, caplog):
    source = opened(photo_folder({"train/a": 1, "train/b": 1, "test": 2, "unsorted": 1}))
    assert (len(source.examples), source.own_splits) == (2, {"train"})
    assert "2 images" in caplog.text
    assert "'unsorted'" in caplog.text


def test_accents_make_one_class_however_they_are_stored(photo_folder):
    root = photo_folder({"train/café": 1, unicodedata.normalize("NFD", "test/café"): 1})
    assert opened(root).class_names == ("café",)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_names_that_are_not_utf_8_still_load(photo_folder):
    source = opened(photo_folder({os.fsdecode(b"caf\xe9"): 1}))
    assert source.class_names == ("caf\\xe9",)
    assert source.load(0, 3).shape == (12, 16, 3)


def test_a_source_is_grey_only_if_all_its_images_are(tmp_path, save_photo):
    (tmp_path / "a").mkdir()
    Image.linear_gradient("L").save(tmp_path / "a/grey.png")
    assert opened(tmp_path).channels == 1
    save_photo(tmp_path / "b/colour.png")
    assert opened(tmp_path).channels == 3


def test_class_names_rename_numbered_folders_by_number(photo_folder):
    source = opened(photo_folder({"1": 1, "2": 1, "10": 1}), class_names=("one", "two", "ten"))
    assert source.class_names[by_name(source, "label")["10/0.png"]] == "ten"


def test_all_broken_images_are_listed_and_can_be_skipped(photo_folder, caplog):
    root = photo_folder({"a": 2, "b": 2})
    clean = opened(root).fingerprint
    (root / "a/empty.jpg").touch()
    (root / "a/cut.png").write_bytes((root / "a/0.png").read_bytes()[:200])
    (root / "b/gone.png").symlink_to(root / "nowhere")
    (root / "b/huge.pgm").write_bytes(b"P5 30000 20000 255\n")
    with pytest.raises(UserError, match="--skip-unreadable") as error:
        opened(root)
    assert opened(root, skip_unreadable=True).fingerprint == clean
    for text in ("a/empty.jpg", "a/cut.png", "b/gone.png", "b/huge.pgm: it has more than 200"):
        assert text in str(error.value)
        assert text in caplog.text


def test_a_class_with_only_broken_images_is_named(photo_folder):
    root = photo_folder({"cat": 2, "dog": 0})
    (root / "dog/empty.jpg").touch()
    with pytest.raises(UserError, match="No readable images in class 'dog'"):
        opened(root, skip_unreadable=True)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"cat": 2, "dog": 0}, "No images in class 'dog'"),
        ({".": 2}, "no class folders with images"),
        ({"train": 2, "test": 2}, "no class folders with images"),
        ({"train": 2, "test1": 2}, "'test1', 'train' .* look like splits"),
        ({"train_images": 2, "test": 2, "extra": 1}, "look like splits"),
        ({"train/train": 2, "test/test": 2}, "look like splits"),
        ({"train/a": 1, "eval/a": 1}, "train is a split or a class.*'eval'"),
        (
            {f"{split}_set/{label}": 1 for split in ("training", "test") for label in "ab"},
            "test_set is a split or a class.*'training_set'",
        ),
    ],
)
def test_wrong_layouts_are_explained(photo_folder, counts, message):
    with pytest.raises(UserError, match=message):
        opened(photo_folder(counts))


def test_only_new_files_are_decoded_on_opening(photo_folder, save_photo, monkeypatch, own_cache):
    root = photo_folder({"a": 2, "b": 2})
    opened(root)
    decoded, decode = [], photos.ImageData
    monkeypatch.setattr(photos, "ImageData", lambda data: decoded.append(data) or decode(data))
    save_photo(root / "a/0.png")
    fingerprint = opened(root).fingerprint
    assert decoded == [(root / "a/0.png").read_bytes()]
    next((own_cache / "contents").glob("*.msgpack")).write_text("{")
    assert opened(root).fingerprint == fingerprint
