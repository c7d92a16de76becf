"""A source of objects also gives its whole photos, each with all of its boxes."""

import pandas as pd
import pytest

from pipelines.examples import NO_CLASS, Example
from pipelines.settings import DataSettings
from pipelines.sources import photos as photo_files
from pipelines.sources.boxes.annotations import Annotations, Box
from pipelines.sources.boxes.source import source_from_boxes
from scaleproof.errors import UserError
from tests.scenery import photo

CAT, DOG, CROWD = (4, 2, 20, 10), (20, 10, 40, 20), (0, 0, 30, 20)


@pytest.fixture
def opened(tmp_path, own_cache):
    files = {name: tmp_path / f"{name}.png" for name in ("both", "dog", "crowd", "empty")}
    for seed, file in enumerate(files.values()):
        photo(seed, 20, 40).save(file)
    boxes = [
        ("both", "dog", CROWD, True),
        ("both", "cat", CAT, False),
        ("both", "dog", DOG, False),
        ("dog", "dog", DOG, False),
        ("crowd", "birds", CROWD, True),
    ]
    found = Annotations(tmp_path, photos={files["empty"]: Example("", "", "test")})
    for name, label, corners, ignored in boxes:
        example = Example("", label, "train")
        found.boxes.append(Box(example, files[name], corners, name, ignored=ignored))
    return lambda **flags: source_from_boxes(tmp_path, found, DataSettings(**flags))


def boxes_by_photo(source, column):
    rows = zip(source.examples["source"], source.examples[column], strict=True)
    return {name: [(each.label, each.box) for each in boxes] for name, boxes in rows if boxes}


def test_whole_photos_have_every_box_and_the_objects_follow_from_them(opened):
    source = opened()
    photos = source.whole_photos()
    assert source.examples["source"].tolist() == ["both.png#0", "both.png#1", "dog.png#0"]
    assert photos.class_names == source.class_names == ("cat", "dog")
    assert photos.examples[["source", "split", "group"]].to_numpy().tolist() == [
        [f"{name}.png", "test" if name == "empty" else "train", f"{name}.png"]
        for name in ("both", "dog", "crowd", "empty")
    ]
    objects = {"both.png": [(0, CAT), (1, DOG)], "dog.png": [(1, DOG)]}
    assert boxes_by_photo(photos, "boxes") == objects
    ignored = {"both.png": [(1, CROWD)], "crowd.png": [(NO_CLASS, CROWD)]}
    assert boxes_by_photo(photos, "ignored") == ignored
    assert photos.load(3, 3).tobytes() == photo(3, 20, 40).tobytes()
    assert source.load(2, 3).tobytes() == photo(1, 20, 40).tobytes()
    pd.testing.assert_frame_equal(photos.objects().examples, source.examples)
    assert photos.fingerprint != source.fingerprint


def test_a_photo_of_classes_that_are_left_out_is_background(opened):
    photos = opened(classes=("cat",)).whole_photos()
    assert len(photos.examples) == 4
    assert boxes_by_photo(photos, "boxes") == {"both.png": [(0, CAT)]}
    assert boxes_by_photo(photos, "ignored") == {"crowd.png": [(NO_CLASS, CROWD)]}


def test_photos_without_objects_are_read_only_when_asked_for(opened, tmp_path):
    fingerprint = opened().fingerprint
    (tmp_path / "empty.png").write_text("no image")
    source = opened()
    assert source.fingerprint == fingerprint
    with pytest.raises(UserError, match=r"empty\.png"):
        source.whole_photos()


def test_opening_both_again_decodes_nothing(opened, monkeypatch):
    opened().whole_photos()
    monkeypatch.delattr(photo_files, "ImageData")
    assert len(opened().whole_photos().examples) == 4
