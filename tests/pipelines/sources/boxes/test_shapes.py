"""Each exporter's shapes give the box that its user drew."""

import json

import pytest
from PIL import Image

from scaleproof.errors import UserError
from tests.pipelines.sources.boxes.exports import (
    CAT,
    RECTANGLE,
    ROW,
    as_csv,
    coco,
    corners,
    cvat,
    cvat_box,
    cvat_image,
    photos,
    studio_annotation,
    studio_row,
    studio_task,
    voc,
    voc_object,
    yolo,
)

LYING, STANDING = (12, 9, 28, 11), (19, 2, 21, 18)
MASK = {"iscrowd": 1, "segmentation": {"counts": [800], "size": [20, 40]}}
FROM_CVAT = "<source><annotation>Unknown</annotation><image>Unknown</image></source>"
TURN = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ROTATED = "<robndbox><cx>20</cx><cy>10</cy><w>16</w><h>2</h><angle>1.5707963</angle></robndbox>"


def in_cvat(*shapes):
    return {"annotations.xml": cvat(cvat_image(*shapes))}


def in_coco(*boxes, **more):
    return {"c.json": coco(*boxes, **more)}


SHAPES = {
    "coco rotated": (in_coco({"attributes": {"rotation": 90.0}}), STANDING),
    "coco rotated in text": (in_coco({"attributes": {"rotation": "-90"}}), STANDING),
    "coco overhanging": (
        in_coco({"bbox": [5, 9, 30, 2], "attributes": {"rotation": 270}}), (19, 0, 21, 20)
    ),
    "coco rotated outline": (
        in_coco({"attributes": {"rotation": 90}, "segmentation": [[12, 9, 28, 9, 28, 11]]}), LYING
    ),
    "coco of masks alone": (in_coco(MASK), LYING),
    "voc counts from 1": ({"a.xml": voc(voc_object((1, 1, 10, 10)))}, (0, 0, 10, 10)),
    "voc with a 0": ({"a.xml": voc(voc_object((0, 1, 10, 10)))}, (0, 1, 10, 10)),
    "voc of cvat": ({"a.xml": voc(FROM_CVAT, voc_object(LYING))}, LYING),
    "voc of label studio": (
        {"a.xml": voc("<owner><name>Label Studio</name></owner>", voc_object(LYING))}, LYING
    ),
    "voc rotated": ({"a.xml": voc(FROM_CVAT, voc_object(LYING, TURN))}, STANDING),
    "rolabelimg": ({"a.xml": voc(f"<object><name>cat</name>{ROTATED}</object>")}, STANDING),
    "cvat": (in_cvat(cvat_box(), '<points label="eye" points="1,1"/>'), LYING),
    "cvat rotated": (in_cvat(cvat_box('rotation="90.00"')), STANDING),
    "cvat at 30 degrees": (in_cvat(cvat_box('rotation="30"')), (12.572, 5.134, 27.428, 14.866)),
    "cvat polygon": (in_cvat('<polygon label="cat" points="12,9;28,10;20,11"/>'), LYING),
    "cvat mask": (in_cvat('<mask label="cat" left="12" top="9" width="16" height="2"/>'), LYING),
    "cvat ellipse": (
        in_cvat('<ellipse label="cat" cx="20" cy="10" rx="7" ry="1" rotation="45"/>'),
        (15, 5, 25, 15),
    ),
    "cvat group": (
        in_cvat(cvat_box('group_id="1"'), '<polygon label="cat" group_id="1" points="2,3;4,5"/>'),
        (2, 3, 28, 11),
    ),
    "yolo overhanging": ({"a.txt": "0 .5 -.2 .6 .3 .5 .8 .4 .3"}, (16, 0, 24, 16)),
    "yolo key points": ({"a.txt": "0 .5 .5 .4 .1 .5 .5 2 0 0 0"}, LYING),
    "yolo key point": ({"a.txt": "0 .5 .5 .4 .1 .5 .5 1"}, LYING),
    "yolo triangle": ({"a.txt": "0 .4 .4 .6 .4 .5 .6"}, (16, 8, 24, 12)),
    "yolo square": ({"a.txt": "0 .4 .4 .6 .4 .6 .6 .4 .6"}, (16, 8, 24, 12)),
}  # fmt: skip

REGIONS = {
    "rectangle": ([CAT], LYING),
    "with Labels": ([RECTANGLE, RECTANGLE | {"labels": ["cat"]}], LYING),
    "with Choices": ([CAT, RECTANGLE | {"choices": ["asleep"]}], LYING),
    "rotated about its corner": ([CAT | {"x": 52.5, "y": 10, "rotation": 90}], STANDING),
    "polygon": ([{"points": [[30, 45], [70, 50], [50, 55]], "polygonlabels": ["cat"]}], LYING),
    "ellipse": (
        [{"x": 50, "y": 50, "radiusX": 20, "radiusY": 5, "rotation": 90, "ellipselabels": ["cat"]}],
        STANDING,
    ),
    "beside a key point": ([CAT, {"x": 1, "y": 1, "width": 1, "keypointlabels": ["eye"]}], LYING),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_gives_the_box_around_it(opened, shape):
    files, box = SHAPES[shape]
    assert corners(opened(photos("a.png") | files)) == [box]


@pytest.mark.parametrize("region", REGIONS)
def test_label_studios_three_exports_agree(opened, region):
    regions, box = REGIONS[region]
    exports = {
        "t.csv": as_csv(studio_row(*regions)),
        "min.json": json.dumps([studio_row(*regions)]),
        "full.json": json.dumps([studio_task(studio_annotation(*regions))]),
    }
    for name, text in exports.items():
        folder = name.replace(".", "-")
        files = {f"{folder}/images/a.png": None, f"{folder}/{name}": text}
        for source in (opened(files, f"{folder}/{name}"), opened({}, folder)):
            assert (source.class_names, corners(source)) == (("cat",), [box])


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (RECTANGLE | {"rectanglelabels": ["cat", "dog"]}, "several classes"),
        (RECTANGLE, "no class"),
        (CAT | {"x": None}, "lacks its x"),
        ({"rle": [1, 2], "brushlabels": ["cat"]}, "brush's mask; export those as COCO"),
    ],
)
def test_a_region_that_gives_no_box_is_named(opened, region, message):
    with pytest.raises(UserError, match=f"line 2: a region .*{message}"):
        opened({"a.png": None, "t.csv": as_csv(studio_row(CAT | {"x": 1}, region))}, "t.csv")


def test_label_studio_gives_one_annotation_of_each_finished_task(opened):
    old, files = CAT | {"x": 31}, photos("a.png", "empty.png", "undone.png")
    rows = [studio_row(CAT, number=10), studio_row(old, number=9), studio_row(name="empty.png")]
    annotations = [
        studio_annotation(old, id=9),
        studio_annotation(CAT, id=10),
        studio_annotation(old, id=11, was_cancelled=True),
    ]
    tasks = [studio_task(*annotations), studio_task(studio_annotation(), name="empty.png")]
    files["t.csv"] = as_csv(*rows, studio_row(name="undone.png", number=""))
    files["t.json"] = json.dumps([*tasks, studio_task(name="undone.png")])
    files["result.json"] = coco(
        {},
        {"image_id": 1, "bbox": [13, 9, 16, 2]},
        names=("a.png", "a.png", "empty.png"),
        info={"contributor": "Label Studio"},
    )
    for data in ("t.csv", "t.json", "result.json"):
        source = opened(files, data)
        assert corners(source) == [LYING]
        assert source.whole_photos().examples["source"].tolist() == ["a.png", "empty.png"]


def test_label_studios_coco_states_the_stored_size_of_a_turned_photo(opened, tmp_path, save_photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(save_photo(tmp_path / "a.png", (40, 20))).save(tmp_path / "a.png", exif=exif)
    polygon = {"bbox": [5, 10, 10, 20], "segmentation": [[5, 10, 15, 10, 15, 30]]}
    files = in_coco({}, polygon, size=(20, 40), info={"contributor": "Label Studio"})
    assert corners(opened(files)) == [LYING, (10, 5, 30, 15)]
    with pytest.raises(UserError, match="given as 20x40"):
        opened(in_coco({}, size=(20, 40)))


def test_rows_that_could_be_key_points_or_polygons_need_a_word(opened):
    files = yolo("images/a", row="0 .8 .8 .1 .1 .78 .78 .82 .82")
    with pytest.raises(UserError, match=r"a\.txt, line 1.*'kpt_shape: \[2, 2\]' or 'task: segment"):
        opened(files)
    assert corners(opened({"data.yaml": "kpt_shape: [2, 2]"})) == [(30, 15, 34, 17)]
    assert corners(opened({"data.yaml": "task: segment"})) == [(4, 2, 32.8, 16.4)]


TABLE = "path,label,xmin,ymin,xmax,ymax"


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": f"{ROW}\n0 0.50 .5 .2 .2", "classes.txt": "cat"},
        in_coco({}, {}),
        {"a.xml": voc(voc_object(), voc_object())},
        in_cvat(cvat_box(), cvat_box()),
        {"t.csv": TABLE + "\na.png,cat,1,1,9,9" * 2},
        {"t.csv": as_csv(studio_row(CAT, CAT))},
    ],
)
def test_a_repeated_box_counts_once_except_in_a_stored_run(opened, files):
    data = "t.csv" if "t.csv" in files else ""
    assert len(opened(photos("a.png") | files, data).examples) == 1
    if "annotations.xml" not in files:
        assert len(opened({}, data, reading_version=4).examples) == 2


def test_a_point_beside_decimal_commas_is_refused_except_in_a_stored_run(opened):
    files = photos("a.png") | {"t.csv": "path;label;x;y;w;h\na.png;cat;1.200;5;9,5;9"}
    with pytest.raises(UserError, match=r"Line 2 .* has 1\.200, though"):
        opened(files, "t.csv")
    assert corners(opened({}, "t.csv", reading_version=4)) == [(1.2, 5, 10.7, 14)]


DIFFICULT = '<box label="cat" xtl="1" ytl="1" xbr="9" ybr="9">{}</box>'.format(
    '<attribute name="difficult">true</attribute>'
)


@pytest.mark.parametrize(
    "files",
    [
        in_coco({}, MASK | {"bbox": [1, 1, 8, 8]}),
        in_coco({}, {"bbox": [1, 1, 8, 8], "ignore": 1}),
        {"a.xml": voc(voc_object(), voc_object((2, 2, 9, 9), "<difficult>1</difficult>"))},
        in_cvat(cvat_box(), DIFFICULT),
        {"t.csv": f"{TABLE},IsGroupOf\na.png,cat,12,9,28,11,0\na.png,cat,1,1,9,9,1"},
    ],
)
def test_crowds_and_difficult_objects_are_regions_to_ignore(opened, files):
    source = opened(photos("a.png") | files, "t.csv" if "t.csv" in files else "")
    assert corners(source) == [LYING]
    [regions] = source.whole_photos().examples["ignored"]
    assert [region.box for region in regions] == [(1, 1, 9, 9)]


@pytest.mark.parametrize(
    "files",
    [
        in_coco({"attributes": {"occluded": False}}, MASK | {"bbox": [1, 1, 8, 8]}),
        in_coco(
            {},
            MASK | {"bbox": [1, 1, 8, 8]},
            categories=[{"id": 1, "name": "cat", "supercategory": "common-objects"}],
        ),
    ],
)
def test_the_masks_of_cvat_and_supervision_are_no_crowds(opened, files):
    assert corners(opened(photos("a.png") | files)) == [LYING, (1, 1, 9, 9)]
    assert corners(opened({}, reading_version=4)) == [LYING]


@pytest.mark.parametrize(
    ("files", "box"),
    [
        (SHAPES["coco rotated"][0], LYING),
        (SHAPES["voc rotated"][0], LYING),
        ({"a.xml": voc(voc_object(LYING, "<difficult>1</difficult>"))}, LYING),
        ({"a.txt": "0 .8 .8 .1 .1 .78 .78 .82 .82", "classes.txt": "cat"}, (4, 2, 32.8, 16.4)),
    ],
)
def test_a_stored_run_keeps_the_boxes_that_it_had(opened, files, box):
    assert corners(opened(photos("a.png") | files, reading_version=4)) == [box]
