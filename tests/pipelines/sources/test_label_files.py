import json

import pytest

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError

CLASSES = "cat/1.png cat/2.png dog/3.png dog/4.png"
PARTS = "part1/1.png part1/2.png part2/3.png part2/4.png"
BY_FOLDER = "1:cat 2:cat 3:dog 4:dog"
BY_TABLE = "1:x 2:y 3:x 4:y"


def table(header, paths, cells="x y x y", separator=","):
    rows = (f"{p}{separator}{c}" for p, c in zip(paths.split(), cells.split(), strict=False))
    return "\n".join([header, *rows]).strip()


def records(paths, **keys):
    labelled = zip(paths.split(), "xyxy", strict=False)
    return [{"file_name": path, "label": label} | keys for path, label in labelled]


def label_studio(record):
    result = {"from_name": "choice", "value": {"choices": [*record["label"]]}}
    image = f"/data/upload/1/0a1b2c3d-{record['file_name'][-5:]}"
    annotations = [{"result": [result]}, {"result": [], "was_cancelled": True}]
    return {"id": 7, "data": {"image": image}, "annotations": annotations}


@pytest.fixture
def read(tmp_path, save_photo):
    """Save the photos and files, and give `number:label:split:group` for each example."""

    def save_and_read(photos, files, **flags):
        for photo in photos.split():
            save_photo(tmp_path / photo)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        source = open_source(DataSettings(str(tmp_path), **flags))
        assert source.location == str(tmp_path)
        rows = source.examples[["source", "label", "split", "group"]].itertuples(index=False)
        described = (
            ":".join(filter(None, [name[-5], source.class_names[label], split, group]))
            for name, label, split, group in rows
        )
        return " ".join(sorted(described))

    return save_and_read


@pytest.mark.parametrize("photos", [PARTS, CLASSES, "1.png 2.png 3.png 4.png"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", lambda photos: table("file_name,label", photos)),
        ("metadata.jsonl", lambda photos: "\n".join(map(json.dumps, records(photos, note=None)))),
        ("export.ndjson", lambda photos: "\n".join(map(json.dumps, records(photos)))),
        ("labels.json", lambda photos: json.dumps(records(photos))),
        ("export.json", lambda photos: json.dumps([*map(label_studio, records(photos))])),
        ("train.csv", lambda _: table("id;species", "1 2 3 4", separator=";")),
        ("meta/data.tsv", lambda photos: table("path\tclass", photos, separator="\t")),
        ("labels.txt", lambda photos: table("", photos, separator=" ")),
        ("labels.csv", lambda photos: table("", photos)),
    ],
)
def test_a_label_file_decides_the_classes(read, photos, name, text):
    assert read(photos, {name: text(photos)}) == BY_TABLE


def test_folders_decide_on_request_and_for_a_stored_run(read):
    files = {"metadata.csv": table("file_name,label", CLASSES)}
    assert read(CLASSES, files, label_column="none") == BY_FOLDER
    assert read(CLASSES, files, reading_version=4) == BY_FOLDER


SPLIT = "train/1.png train/2.png test/3.png test/4.png"


@pytest.mark.parametrize(
    "files",
    [
        {
            "train/metadata.csv": table("file_name,label", "1.png 2.png"),
            "test/metadata.csv": table("file_name,label", "3.png 4.png"),
        },
        {"metadata.csv": table("photo_file_name,label", SPLIT)},
        {"Training_set.csv": table("id,label", "1 2"), "test.csv": table("id,label", "3 4")},
        {
            "train/_classes.csv": "filename, x, y, Unlabeled\n1.png, 1, 0, 0\n2.png, 0, 1, 0",
            "test/_classes.csv": "filename, y, x\n3.png, 0, 1\n4.png, 1, 0\n5.png, 0, 0",
        },
    ],
)
def test_tables_bring_their_splits(read, files):
    assert read(SPLIT, files) == "1:x:train 2:y:train 3:x:test 4:y:test"


def test_roboflows_classes_may_be_named_as_columns_are(read):
    text = "filename, target, group, train\n1.png, 1, 0, 0\n2.png, 0, 1, 0\n3.png, 0, 0, 1"
    assert read("1.png 2.png 3.png", {"_classes.csv": text}) == "1:target 2:group 3:train"


def test_kaggles_unlabelled_test_photos_are_passed_over(read, caplog):
    files = {
        "train.csv": table("image_id,label", "1.png 2.png"),
        "test.csv": "image_id\n3.png\n4.png",
        "sample_submission.csv": table("image_id,label", "3.png 4.png", "x x"),
        "classes.csv": table("id,label", "1 2", "cat dog"),
    }
    assert read(SPLIT, files) == "1:x 2:y"
    assert "2 photos without a label in 'train.csv'" in caplog.text


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"meta/train.txt": "cat/1\ndog/3\n", "meta/test.txt": "cat/2\ndog/4\n"},
            "1:cat:train 2:cat:test 3:dog:train 4:dog:test",
        ),
        (
            {"train.txt": "cat/1.png 0\ndog/3.png 1", "val.txt": "cat/2.png 0\ndog/4.png 1"},
            "1:cat:train 2:cat:validation 3:dog:train 4:dog:validation",
        ),
        (
            {"trainlist.txt": "cat/1.png\ndog/3.png", "testlist.txt": "cat/2.png\ndog/4.png"},
            "1:cat:train 2:cat:test 3:dog:train 4:dog:test",
        ),
        (
            {"splits.csv": table("file,group", CLASSES, "train test train test")},
            "1:cat:train 2:cat:test 3:dog:train 4:dog:test",
        ),
        (
            {"splits.csv": table("file,split", CLASSES, "train test train test")},
            "1:cat:train 2:cat:test 3:dog:train 4:dog:test",
        ),
        (
            {"info.csv": table("file,patient_id", "1.png 2.png 3.png 4.png", "p q p q")},
            "1:cat:p 2:cat:q 3:dog:p 4:dog:q",
        ),
    ],
)
def test_class_folders_take_splits_and_groups_from_tables(read, files, expected):
    assert read(CLASSES, files) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"LICENSE.txt": "cat/1.png by Ann", "labels.txt": "cat\ndog", "cat/1.txt": "a cat"},
        {"metadata.csv": table("file_name,camera", CLASSES), "budget.csv": b"\xff\xfe1,2"},
        {"out.csv": table("path,label,probability", CLASSES, "x,1 y,1 x,1 y,1")},
        {"runs/a/table.csv": table("path,label", CLASSES), "class_indices.json": '{"cat": 0}'},
        {"quality.csv": table("file,dark,blurry", CLASSES, "1,1 0,0 1,0 0,0")},
        {f"{path}.json": json.dumps({"label": path[:3]}) for path in CLASSES.split()},
        {"train.yaml": "path: .\nlabel: pets\nepochs: 3"},
        {"manifest.json": json.dumps({"files": CLASSES.split()})},
        {"checked.csv": table("path,label", "cat/1.png", "cat"), "empty.csv": ""},
        {"classes.csv": "class_id,class_name\n1,cat\n2,dog", "log.csv": "epoch,lr\n1,1\n2,1"},
        {"classes.csv": "id,name\n1,cat\n2,dog", "metadata.json": '{"title": "Pets"}'},
    ],
)
def test_other_files_leave_class_folders_as_they_are(read, files):
    assert read(CLASSES, files) == BY_FOLDER


@pytest.mark.parametrize(
    ("photos", "files", "message"),
    [
        (PARTS, {"metadata.csv": table("file_name,animal", PARTS)}, "no label column.*'animal'"),
        (CLASSES, {"labels.csv": table("file,flower", CLASSES)}, "no label column.*'flower'"),
        (PARTS, {"train.csv": "image_id,a,b\n1,1,0\n2,1,1\n3,0,1"}, "Line 3 .* several labels"),
        (PARTS, {"metadata.csv": "file_name,label\npart1/1.png,"}, "Line 2 .* no label"),
        (PARTS, {"_classes.csv": "filename,a,b\n1.png,1,0\n2.png,0,?"}, "Line 3 .* Write 1 or 0"),
        (CLASSES, {"metadata.csv": table("file_name,flower", CLASSES)}, "no label column"),
        (
            PARTS,
            {"export.json": json.dumps([*map(label_studio, records(PARTS, label="xy"))])},
            "several labels, 'x', 'y'",
        ),
        (PARTS, {"metadata.csv": "file_name,label\n"}, "lists none of the photos"),
        (CLASSES, {"labels.xlsx": "PK"}, "Save it as 'CSV UTF-8'"),
        (CLASSES, {"data.csv": table("path,label", CLASSES).encode("utf-16")}, "not UTF-8"),
        (CLASSES, {"labels.json": '{"cat/1.png": "x"}'}, "labels.json"),
        (CLASSES, {"labels.yaml": "cat/1.png: x"}, "labels.yaml"),
        (CLASSES, {"train.lst": "0\t1\tcat/1.png"}, "train.lst"),
        (CLASSES, {"output.manifest": '{"source-ref": "s3://b/1.png"}'}, "output.manifest"),
        (CLASSES, {f"{p[:-4]}.cls": p[4] for p in CLASSES.split()}, "give each photo a label"),
        (PARTS, {f"{r['file_name']}.json": json.dumps(r) for r in records(PARTS)}, "each photo"),
        (CLASSES, {"fixes.csv": table("path,label", "cat/1.png")}, "3 photos without a label"),
        (
            CLASSES,
            {"a.csv": table("path,label", CLASSES), "b.csv": table("path,label", CLASSES, "y")},
            r"a\.csv and .*b\.csv give 'cat/1.png' different labels",
        ),
        (
            "train/1.png train/2.png test/x/3.png",
            {"train/metadata.csv": table("file_name,label", "1.png 2.png")},
            "1 photo without a label",
        ),
        (PARTS, {"metadata.jsonl": '{"file_name": "part1/1.png"}\n{"file'}, "Line 2 .* not JSON"),
        (PARTS, {"metadata.jsonl": json.dumps(records(PARTS, label=["x", "y"]))}, "several labels"),
    ],
)
def test_a_label_file_that_cannot_be_used_is_never_ignored(read, photos, files, message):
    with pytest.raises(UserError, match=message):
        read(photos, files)


def test_flags_name_a_label_files_columns(read):
    files = {"metadata.csv": table("Bild,Blume", PARTS)}
    assert read(PARTS, files, path_column="Bild", label_column="Blume") == BY_TABLE


def test_a_json_table_may_be_given_itself(read, tmp_path):
    read(PARTS, {"export.json": json.dumps([*map(label_studio, records(PARTS))])})
    assert open_source(DataSettings(str(tmp_path / "export.json"))).class_names == ("x", "y")


@pytest.mark.parametrize(
    ("name", "text", "flags", "expected"),
    [
        ("test.csv", table("id,label", "3 4"), {}, "train train test test"),
        ("val_1.csv", table("id,label", "3 4"), {}, "train train validation validation"),
        ("test.csv", table("id,label", "3 4"), {"split_column": "none"}, " "),
        ("test.csv", table("id,label", "3 4"), {"reading_version": 4}, " "),
        ("val_2.csv", table("id,label", "3 4"), {}, " "),
        ("test.csv", "id\n3\n4", {}, " "),
        ("test.csv", table("id,label", "3 4", "-1 -1"), {}, " "),
    ],
)
def test_a_training_table_brings_the_labelled_splits_beside_it(
    tmp_path, save_photo, name, text, flags, expected
):
    for photo in SPLIT.split():
        save_photo(tmp_path / photo)
    (tmp_path / "train_1.csv").write_text(table("id,label", "1 2"))
    (tmp_path / name).write_text(text)
    source = open_source(DataSettings(str(tmp_path / "train_1.csv"), **flags))
    assert " ".join(source.examples["split"]) == expected


def test_classes_that_hold_only_folders_are_reported(read, caplog):
    assert read("d/daisy/1.png d/dandelion/2.png r/roses/3.png", {}) == "1:d 2:d 3:r"
    assert "Every class holds only folders, such as 'd/daisy', 'd/dandelion'" in caplog.text
    caplog.clear()
    read("r/4.png", {})
    assert "only folders" not in caplog.text
