import json

import numpy as np
import pytest
from PIL import Image

from pipelines.settings import DataSettings
from pipelines.splits.assignment import Splits
from scaleproof.errors import UserError

# Photos are 40 wide and 20 high. a has a cat and a dog, and b has a dog.
BOXES = [("a", "cat", (4, 2, 20, 10)), ("a", "dog", (20, 10, 40, 20)), ("b", "dog", (0, 5, 10, 15))]
YOLO_A, YOLO_B = "1 0.3 0.3 0.4 0.4\n\n0 0.75 0.75 0.5 0.5\n", "0 0 0.25 0.25 0.5 0.1 0.75"
SPLIT, UNSPLIT = ["train", "train", "test"], ["", "", ""]


def coco(photos, prefix="", width=40, extra=()):
    annotations = [
        {"id": 10 + n, "image_id": photo, "category_id": len(label) + (label == "dog")}
        | {"bbox": [left, top, right - left, bottom - top], "segmentation": [[1, 2]]}
        for n, (photo, label, (left, top, right, bottom)) in enumerate(BOXES)
        if photo in photos
    ]
    images = [
        {"id": p, "file_name": f"{prefix}{p}.png", "width": width, "height": 20} for p in photos
    ]
    categories = [{"id": 0, "name": "pets"}, {"id": 3, "name": "cat"}, {"id": 4, "name": "dog"}]
    return json.dumps(
        {"images": images, "annotations": [*annotations, *extra], "categories": categories}
    )


def voc(photo, size=(40, 20)):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    part = f"<part><name>paw</name>{box.format(1, 1, 2, 2)}</part>"
    lines = [
        f"<object>{part}<name>{n}</name>{box.format(*b)}</object>"
        for p, n, b in BOXES
        if p == photo
    ]
    head = "<filename>old.png</filename><size><width>{}</width><height>{}</height></size>"
    return "\n".join(["<annotation>", head.format(*size), *lines, "</annotation>"])


def table(headings, cells=lambda *box: box, photos="ab"):
    rows = [",".join(map(str, (f"{p}.png", n, *cells(*b)))) for p, n, b in BOXES if p in photos]
    return "\n".join([f"filename,class,{headings}", *rows])


def label_studio(photo):
    boxes = [
        {"x": b[0] * 2.5, "y": b[1] * 5, "width": (b[2] - b[0]) * 2.5, "height": (b[3] - b[1]) * 5}
        | {"rectanglelabels": [label]}
        for p, label, b in BOXES
        if p == photo
    ]
    return '/data/upload/1/{}.png,"{}"'.format(photo, json.dumps(boxes).replace('"', '""'))


YOLO = {"images/a.png": None, "images/b.png": None, "labels/a.txt": YOLO_A, "labels/b.txt": YOLO_B}
YOLO_BY_SPLIT = {
    "train/images/a.png": None,
    "test/images/b.png": None,
    "train/labels/a.txt": YOLO_A,
    "test/labels/b.txt": YOLO_B,
}
NAMES = {"classes.txt": "dog\r\ncat\r\n"}
FLAT, BY_SPLIT = dict.fromkeys(["a.png", "b.png"]), dict.fromkeys(["train/a.png", "test/b.png"])
EXPORTS = {
    "coco": ("", UNSPLIT, {
        "val2017/a.png": None, "val2017/b.png": None,
        "annotations/instances_val2017.json": coco("ab"),
        "annotations/person_keypoints_val2017.json": coco("a"),
    }),
    "coco cvat": ("annotations/instances_default.json", UNSPLIT, {
        "images/default/a.png": None, "images/default/b.png": None,
        "annotations/instances_default.json": coco("ab"),
    }),
    "coco roboflow": ("", SPLIT, BY_SPLIT | {
        "train/_annotations.coco.json": coco("a"), "test/_annotations.coco.json": coco("b"),
    }),
    "coco label studio": ("result.json", UNSPLIT, {
        "images/a.png": None, "images/b.png": None, "result.json": coco("ab", "../../media/1/"),
    }),
    "yolo roboflow": ("", SPLIT, YOLO_BY_SPLIT | {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: ['dog', 'cat']",
    }),
    "yolo from another machine": ("data.yaml", SPLIT, YOLO_BY_SPLIT | {
        "data.yaml": "train: /content/x/train/images\ntest: C:\\x\\test\\images\nnames: [dog, cat]",
    }),
    "yolo ultralytics": ("pets.yaml", UNSPLIT, YOLO | {
        "images/empty.png": None, "labels/empty.txt": "",
        "pets.yaml": "path: ../gone\ntrain: images\nval: images\ntest:\nnames:\n  0: dog\n  1: cat",
    }),
    "yolo cvat": ("", UNSPLIT, YOLO | {
        "train.txt": "data/images/a.png\ndata/images/b.png\n",
        "data.yaml": "path: .\ntrain: train.txt\nnames: {0: dog, 1: cat}",
    }),
    "yolo label studio": ("", UNSPLIT, YOLO | NAMES | {"runs/plot.png": None}),
    "yolo labelimg": ("", UNSPLIT, FLAT | NAMES | {"a.txt": YOLO_A, "b.txt": YOLO_B}),
    "voc": ("", SPLIT, {
        "JPEGImages/a.png": None, "JPEGImages/b.png": None, "SegmentationClass/a.png": None,
        "Annotations/a.xml": voc("a"), "Annotations/b.xml": voc("b"),
        "ImageSets/Main/train.txt": "a\n", "ImageSets/Main/test.txt": "b\n",
    }),
    "voc roboflow": ("", SPLIT, BY_SPLIT | {
        "train/a.xml": voc("a"), "test/b.xml": voc("b", (0, 0)),
    }),
    "table": ("t.csv", UNSPLIT, FLAT | {
        "t.csv": table("X Min,Y Min,X Max,Y Max") + "\nc.png,,,,,",
    }),
    "table of sizes": ("t.csv", UNSPLIT, FLAT | {
        "t.csv": table("bbox_x,bbox_y,bbox_w,bbox_h", lambda x, y, r, b: (x, y, r - x, b - y)),
    }),
    "table of corners and sizes": ("t.csv", UNSPLIT, FLAT | {
        "t.csv": table("x1,y1,x2,y2,width,height", lambda x, y, r, b: (x, y, r, b, r - x, b - y)),
    }),
    "table roboflow, one split": ("", UNSPLIT, FLAT | {
        "_annotations.csv": table("xmin,ymin,xmax,ymax"),
    }),
    "table of shares": ("t.csv", UNSPLIT, FLAT | {
        "t.csv": table("x1,x2,y1,y2", lambda x, y, r, b: (x / 40, r / 40, y / 20, b / 20)),
    }),
    "table roboflow": ("", SPLIT, BY_SPLIT | {
        "train/_annotations.csv": table("xmin,ymin,xmax,ymax", photos="a"),
        "test/_annotations.csv": table("xmin,ymin,xmax,ymax", photos="b"),
    }),
    "table label studio": ("t.csv", UNSPLIT, FLAT | {
        "t.csv": f"image,label\n{label_studio('a')}\n{label_studio('b')}",
    }),
}  # fmt: skip


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_give_a_row_for_each_box(opened, tmp_path, export):
    data, splits, files = EXPORTS[export]
    source = opened(files, data)
    rows = source.examples.sort_values("source", key=lambda names: names.str[-7:])
    assert (source.class_names, source.is_photos) == (("cat", "dog"), True)
    assert source.examples.index.tolist() == [0, 1, 2]
    assert rows["source"].str[-7:].tolist() == ["a.png#0", "a.png#1", "b.png#0"]
    assert (rows["label"].tolist(), rows["split"].tolist()) == ([0, 1, 1], splits)
    np.testing.assert_allclose(rows["box"].tolist(), [box for _, _, box in BOXES])
    for row in rows.itertuples():
        assert (row.group, row.width, row.height) == (row.source[:-2], 40, 20)
        np.testing.assert_array_equal(source.load(row.Index, 3), Image.open(tmp_path / row.group))


def test_a_table_keeps_its_groups_and_columns_and_each_photos_rows_together(opened):
    rows = ["a.png,cat,P1,1,1,9,9,5", "b.png,cat,,1,1,9,9,7", "a.png,dog,p01,-1,2,41,9,6"]
    text = "\n".join(["path,label,group,xmin,ymin,xmax,ymax,metres", *rows])
    examples = opened(FLAT | {"t.csv": text}, "t.csv").examples
    assert examples["source"].tolist() == ["a.png#0", "a.png#1", "b.png#0"]
    assert examples["group"].tolist() == ["p1", "p1", "b.png"]
    assert [columns["metres"] for columns in examples["columns"]] == ["5", "6", "7"]
    assert examples["box"][1] == (0.0, 2.0, 40.0, 9.0)
    assert "box" not in opened({}, "t.csv", reading_version=1).examples


def test_a_photo_that_leaks_is_named_once_for_all_of_its_objects(opened, caplog):
    photos = {"a": "train,1", "b": "val,2", "c": "test,3", "d": "test,1"}
    rows = [
        f"{photo}.png,{label},{rest},{left},1,{left + 9},9"
        for photo, rest in photos.items()
        for left, label in enumerate(("cat", "dog", "dog"))
    ]
    text = "\n".join(["path,label,split,group,xmin,ymin,xmax,ymax", *rows])
    source = opened({f"{photo}.png": None for photo in photos} | {"t.csv": text}, "t.csv")
    assert len(Splits(source, DataSettings()).rows("test")) == 3
    assert "Leaving 3 test images out" in caplog.text
    assert "images: 'd.png'." in caplog.text


def test_classes_keeps_the_boxes_numbers_and_reads_no_other_photo(opened):
    source = opened(YOLO | NAMES, classes=("dog",), group_pattern=r"(\w)\.png$")
    assert source.examples["source"].tolist() == ["images/a.png#1", "images/b.png#0"]
    assert (source.class_names, source.examples["group"].tolist()) == (("dog",), ["a", "b"])
    assert len(opened({"images/b.png": "broken"}, classes=("cat",)).examples) == 1
    source = opened({}, skip_unreadable=True)
    assert source.examples["source"].tolist() == ["images/a.png#0", "images/a.png#1"]


def test_boxes_lie_in_the_upright_photo(opened, tmp_path, save_photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(save_photo(tmp_path / "a.png", (40, 20))).save(tmp_path / "a.png", exif=exif)
    assert opened({"a.xml": voc("a")}).examples["box"][1] == (19, 9, 40, 20)
    with pytest.raises(
        UserError, match=r"a\.xml.*given as 20x40, but a\.png is 40x20 when upright"
    ):
        opened({"a.xml": voc("a", (20, 40))})


def test_crowds_and_stray_clicks_are_no_objects(opened, caplog):
    caplog.set_level("INFO")
    crowd = {"image_id": "a", "category_id": 3, "bbox": [0, 0, 9, 9], "iscrowd": 1}
    click = {"id": 5, "image_id": "a", "category_id": 3, "bbox": [3, 3, 0, 0]}
    assert len(opened(FLAT | {"c.json": coco("ab", extra=[crowd, click])}).examples) == 3
    assert "no area:\n  c.json, annotation 5" in caplog.text


def with_annotation(**fields):
    extra = {"id": 77, "image_id": "a", "category_id": 3, "bbox": [0, 0, 9, 9]} | fields
    return FLAT | {"c.json": coco("ab", extra=[extra])}


@pytest.mark.parametrize(
    ("files", "left", "message"),
    [
        (
            with_annotation(bbox=[35, 0, 9, 9]),
            3,
            r"c.json, annotation 77: .*\(44, 9\) lies outside",
        ),
        (with_annotation(bbox=[9, 9, -5, 5]), 3, "annotation 77: .* negative width"),
        (with_annotation(category_id=9), 3, "annotation 77: no category has the id 9"),
        (with_annotation(image_id=9), 3, "annotation 77: no image has the id 9"),
        ({"a.png": None, "c.json": coco("ab")}, 2, "annotation 12: the photo b.png is missing"),
        (
            YOLO | NAMES | {"labels/b.txt": "\n2 .5 .5 .1 .1"},
            2,
            "b.txt, line 2: no class has the id 2",
        ),
        (YOLO | {"labels/b.txt": "0 20 10 4 4"}, 2, "b.txt, line 1: .* lies outside images/b.png"),
        (YOLO | {"labels/b.txt": "0 nan .5 .1 .1"}, 2, "b.txt, line 1: .* lies outside"),
        (YOLO | {"labels/b.txt": "0 .5\n" * 25}, 2, "25 faulty .*(\n.*){10}\n  and 15 more"),
        (YOLO | {"labels/c.txt": YOLO_A}, 3, "labels/c.txt: its photo is missing"),
        (FLAT | {"a.xml": voc("a"), "b.xml": voc("b", (80, 40))}, 2, "b.xml, line 3: .* as 80x40"),
        (FLAT | {"a.xml": voc("a"), "b.xml": voc("b")[:-3]}, 2, "b.xml, line 4"),
        ({"x/a.png": None, "x/a.xml": voc("a"), "y/a.xml": voc("b")}, 2, "y/a.xml: .* is missing"),
        (
            FLAT | {"t.csv": table("x1,y1,x2,y2") + "\nb.png,a,1,1,,9"},
            3,
            "t.csv, line 5: '' is not",
        ),
    ],
)
def test_faults_are_named_and_can_be_skipped(opened, caplog, files, left, message):
    data = "t.csv" if "t.csv" in files else ""
    with pytest.raises(UserError, match=message):
        opened(files, data)
    assert len(opened({}, data, skip_unreadable=True).examples) == left
    assert "faulty annotation" in caplog.text


@pytest.mark.parametrize(
    ("data", "text", "message"),
    [
        ("c.json", "[]", "as COCO JSON"),
        ("data.yaml", "names: [a", "line 1"),
        ("data.yaml", "train: images", "no list of class names"),
        ("data.yaml", "train: gone\nnc: 2", "leads to no photos"),
        ("t.csv", "path,label,xmin,ymin,xmax\na.png,a,1,2,3", "no column ymax"),
    ],
)
def test_wrong_files_are_explained(opened, data, text, message):
    with pytest.raises(UserError, match=message):
        opened(FLAT | {data: text}, data)


def test_class_folders_with_captions_and_notes_are_no_boxes(opened):
    files = {"cat/a.png": None, "cat/a.txt": "A cat", "dog/b.png": None, "dog/b.xml": "<exif/>"}
    assert (
        "box" not in opened(files | {"info.json": "{}", "data.yaml": "names: [cat, dog]"}).examples
    )
