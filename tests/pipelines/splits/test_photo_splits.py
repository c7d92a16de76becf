"""Whole photos follow their objects' splits, and those without objects never leak."""

import json
from io import BytesIO

import pytest
from PIL import Image

from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.sources.source import SPLITS
from scaleproof.errors import UserError
from tests.scenery import photo


@pytest.fixture
def prepared(tmp_path, own_cache):
    """From rows of name, picture or its seed, label, split and group."""

    def prepare(rows, finds_objects=True, **flags):
        lines = ["path,label,split,group,xmin,ymin,xmax,ymax"]
        for name, picture, label, split, group in rows:
            picture = photo(picture, 48, 64) if isinstance(picture, int) else picture
            picture.save(tmp_path / f"{name}.png")
            corners = "4,4,20,20" if label else ",,,"
            lines.append(f"{name}.png,{label},{split},{group},{corners}")
        (tmp_path / "boxes.csv").write_text("\n".join(lines))
        settings = DataSettings(str(tmp_path / "boxes.csv"), **flags)
        source = open_source(settings)
        return PreparedData(source, settings, (16, 16, 3), finds_objects=finds_objects)

    return prepare


def with_objects(count=20, split=lambda _: ""):
    return [(f"o{n}", n, ("cat", "dog")[n % 2], split(n), "") for n in range(count)]


def recompressed(seed):
    photo(seed, 48, 64).save(file := BytesIO(), "JPEG", quality=90)
    return Image.open(file)


def split_by_name(data):
    return {name[:-4]: split for split in SPLITS for name in data.photos(split)["source"]}


def test_photos_without_objects_are_drawn_in_the_same_shares_and_move_no_object(prepared):
    alone = prepared(with_objects())
    data = prepared([*with_objects(), *((f"e{n}", 100 + n, "", "", "") for n in range(25))])
    for split, empty in zip(SPLITS, (18, 2, 5), strict=True):
        objects, photos = data.rows(split)["source"].tolist(), data.photos(split)
        assert objects == alone.rows(split)["source"].tolist()
        assert [each.source for boxes in photos["boxes"] for each in boxes] == objects
        assert (photos["boxes"].map(len) == 0).sum() == empty
    assert len(data.photos("all")) == 45
    row = data.photos("all").query("source == 'e3.png'").index[0]
    assert data.whole_photos.load(row, 3).tobytes() == photo(103, 48, 64).tobytes()


def test_near_copies_and_groups_stay_on_one_side(prepared):
    near = [(f"near{n}", recompressed(n), "", "", "") for n in range(20)]
    pairs = [(f"e{n}", 100 + n, "", "", f"g{n // 2}") for n in range(20)]
    copies = [(f"copy{n}", 100 + n, "", "", "") for n in range(20)]
    unlabelled = ("unlabelled", 0, "", "", "")
    splits = split_by_name(prepared([*with_objects(), *near, *pairs, *copies, unlabelled]))
    for n in range(20):
        assert splits[f"near{n}"] == splits[f"o{n}"]
        assert splits[f"e{n}"] == splits[f"e{n ^ 1}"] == splits[f"copy{n}"]
    assert {splits[f"e{n}"] for n in range(20)} == {*SPLITS}
    assert "unlabelled" not in splits


def test_own_splits_hold_except_for_photos_that_would_leak(prepared, caplog):
    rows = with_objects(split=lambda n: "test" if n < 4 else "train")
    rows[1] = (*rows[1][:4], "tested")
    rows += [(f"e{n}", 100 + n, "", "test" if n < 3 else "train", "") for n in range(13)]
    leaks = [
        ("like-train", recompressed(10), "", "test", ""),
        ("like-test", recompressed(0), "", "train", ""),
        ("like-empty", recompressed(105), "", "test", ""),
        ("between", recompressed(12), "", "", "tested"),
    ]
    data = prepared(rows + leaks)
    splits = split_by_name(data)
    tested = {name for name, split in splits.items() if split == "test"}
    assert tested == {"o0", "o1", "o2", "o3", "e0", "e1", "e2"}
    assert [splits[f"e{n}"] for n in range(3, 13)].count("validation") == 1
    assert splits.keys() == {name for name, *_ in rows}
    assert all(caplog.text.count(f"{name}.png") == 1 for name, *_ in leaks)


def test_only_a_detector_has_seen_the_photos_without_objects(prepared):
    rows = [*with_objects(), *((f"e{n}", 100 + n, "", "", "") for n in range(10))]
    data = prepared(rows)
    learned = {*data.photos("train")["digest"], *data.photos("validation")["digest"]}
    assert data.seen().keys() == learned
    assert all(data.seen().values())
    for other in (prepared(rows, finds_objects=False), prepared(rows, close_ups=True)):
        assert len(other.seen()) == len(learned) - 8
        assert other.seen().items() <= data.seen().items()


def test_a_stored_run_keeps_its_objects_and_gains_the_photos_without_any(tmp_path, own_cache):
    images = [{"id": n, "file_name": f"{n}.png"} for n in range(30)]
    for n in range(30):
        photo(n, 48, 64).save(tmp_path / f"{n}.png")
    boxes = [{"image_id": n, "category_id": n % 2, "bbox": [4, 4, 9, 9]} for n in range(20)]
    names = [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]
    file = tmp_path / "boxes.json"
    file.write_text(json.dumps({"images": images, "annotations": boxes, "categories": names}))
    settings = DataSettings(str(file), reading_version=4)
    data = PreparedData(open_source(settings), settings, (16, 16, 3))
    assert (len(data.rows("test")), len(data.photos("test"))) == (4, 6)


def test_a_single_class_suits_only_a_detector(prepared):
    data = prepared(with_objects(), classes=("cat",))
    assert [len(data.rows(split)) for split in SPLITS] == [7, 1, 2]
    assert [len(data.photos(split)) for split in SPLITS] == [14, 2, 4]  # Dogs are background.
    with pytest.raises(UserError, match=r"only one class.*default recipe"):
        prepared(with_objects(), finds_objects=False, classes=("cat",)).rows("train")
