"""Class names, splits and photos without objects, wherever each exporter puts them."""

import json

import pytest

from scaleproof.errors import UserError
from tests.pipelines.sources.boxes.exports import (
    ROW,
    coco,
    cvat,
    cvat_box,
    cvat_image,
    photos,
    splits,
    voc,
    voc_object,
    yolo,
)

ABC = {"a": "train", "b": "validation", "c": "test"}
FLAT = yolo("images/a", "images/b", "images/c") | {"classes.txt": "cat"}
DARKNET = yolo("obj/a", "obj/b", "obj/c") | {"obj.names": "cat"}
VOC = {f"JPEGImages/{n}.png": None for n in ABC} | {
    f"Annotations/{n}.xml": voc(voc_object()) for n in ABC
}
SUBSETS = {"a": "Train", "b": "Validation", "c": "Test"}
IN_SUBSETS = photos(*(f"images/{subset}/{n}.png" for n, subset in SUBSETS.items()))
THREE = [{"image_id": n} for n in range(3)]


def lists(file, line="{}", **names):
    return {file.format(k): "\r\n".join(map(line.format, listed)) for k, listed in names.items()}


def cvat_task(folder, name):
    files = yolo(f"obj_train_data/{name}") | {
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/",
        "obj.names": "cat",
        "train.txt": f"data/obj_train_data/{name}.png",
    }
    return {f"{folder}/{file}": text for file, text in files.items()}


LAYOUTS = {
    "cvat yolo project": ("", yolo(*(n[:-4] for n in IN_SUBSETS)) | {
        "data.yaml": "Test: Test.txt\ntrain: Train.txt\nValidation: Validation.txt\nnames: [cat]",
    } | {f"{s}.txt": f"data/images/{s}/{n}.png" for n, s in SUBSETS.items()}),
    "cvat tasks side by side": (
        "", cvat_task("train", "a") | cvat_task("val", "b") | cvat_task("test", "c")
    ),
    "darknet": ("cfg/pets.data", DARKNET | {
        "cfg/pets.data": "# pets\ntrain=data/x.txt\nvalid=y.txt\nnames=obj.names\neval=coco",
    } | lists("{}.txt", "data/obj/{}.png", x="a", y="b", test="c")),
    "darknet without obj.data": (
        "", DARKNET | lists("2007_{}.txt", r"C:\darknet\obj\{}.png", train="a", val="b", test="c")
    ),
    "autosplit": ("", FLAT | {"data.yaml": "train: images\nval: images\nnames: [cat]"}
        | lists("autosplit_{}.txt", "./images/{}.png", train="a", val="b", test="c")),
    "val within train": ("", FLAT | {"data.yaml": "train: images\nval: v.txt\ntest: t.txt"}
        | lists("{}.txt", "images/{}.png", v="b", t="c")),
    "test left out of the yaml": ("", yolo("images/train/a", "images/val/b", "images/test/c") | {
        "data.yaml": "train: images/train\nval: images/val\nnames: [cat]",
    }),
    "ultralytics datasets folder": ("project/pets.yaml", {
        "project/pets.yaml": "path: pets\ntrain: images/1\nval: images/2\ntest: images/3\n"
        "names: [cat]",
    } | yolo(*(f"datasets/pets/images/{n}" for n in ("1/a", "2/b", "3/c")))),
    "supervision": ("", yolo("train/images/a", "valid/images/b", "test/images/c") | {
        f"{split}/data.yaml": "names:\n- cat\nnc: 1" for split in ("train", "valid", "test")
    }),
    "voc trainval": ("", VOC | lists(
        "ImageSets/Main/{}.txt", trainval="ab", val="b", test="c", cat_test=["a  1", "b -1"]
    )),
    "voc of cvat": (
        "", VOC | lists("ImageSets/Main/{}.txt", Train="a", Validation="b", Test="c")
    ),
    "voc of paddle": ("", VOC | lists(
        "{}_list.txt", "JPEGImages/{0}.png Annotations/{0}.xml", train="a", valid="b", test="c"
    )),
    "coco with lists": ("all.json", photos("a.png", "b.png", "c.png") | {
        "all.json": coco(*THREE, names=("a.png", "b.png", "c.png")),
    } | lists("splits/{}.txt", "{}.png", train="a", dev="b", holdout="c")),
    "coco in folders": ("", IN_SUBSETS | {"all.json": coco(*THREE, names=[*IN_SUBSETS])}),
    "coco with a test file": ("", photos("a.png", "b.png", "c.png") | {
        "instances_trainval.json": coco(*THREE[:2], names=("a.png", "b.png")),
        "instances_val.json": coco({}, names=["b.png"]),
        "test.json": coco({}, names=["c.png"]),
    }),
    "table in folders": ("t.csv", IN_SUBSETS | {
        "t.csv": "path,label,x,y,w,h" + "".join(f"\n{name},cat,1,1,5,5" for name in IN_SUBSETS),
    }),
    "a table for each split": ("", photos(*(f"images/{n}.png" for n in ABC)) | {
        f"{split}_labels.csv": f"filename,class,xmin,ymin,xmax,ymax\n{n}.png,cat,1,1,5,5"
        for n, split in ABC.items()
    }),
    "cvat xml project": ("annotations.xml", IN_SUBSETS | {"annotations.xml": cvat(*(
        cvat_image(cvat_box(), name=f"{n}.png", more=f'subset="{s}"') for n, s in SUBSETS.items()
    ))}),
    "cvat xml tasks": ("", photos(*(f"{n}/images/{n}.png" for n in ABC)) | {
        f"{n}/annotations.xml": cvat(
            f"<meta><task><subset>{s}</subset></task></meta>", cvat_image(cvat_box(), name=n)
        )
        for n, s in SUBSETS.items()
    }),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_users_splits_are_kept(opened, layout):
    data, files = LAYOUTS[layout]
    source = opened(files, data)
    assert (source.class_names, len(source.examples), splits(source)) == (("cat",), 3, ABC)


def test_the_splits_are_drawn_only_on_request(opened):
    assert {*splits(opened(LAYOUTS["voc of cvat"][1], split_column="none")).values()} == {""}


def test_a_cvat_subset_of_another_name_is_read_for_training(opened):
    files = yolo("images/default/a", "images/Test/c") | {
        "data.yaml": "default: default.txt\nTest: Test.txt\nnames: [cat]",
        "default.txt": "data/images/default/a.png",
        "Test.txt": "data/images/Test/c.png",
    }
    assert splits(opened(files)) == {"a": "", "c": "test"}


def test_a_photo_in_two_lists_is_never_tested_on(opened, caplog):
    source = opened(FLAT | lists("{}.txt", train="ab", test="bc"))
    assert splits(source) == {"a": "train", "b": "train", "c": "test"}
    assert "test photos that are in an earlier split" in caplog.text


def test_a_list_tells_namesakes_apart_or_stops(opened):
    files = yolo("images/x/a", "images/y/a") | {"train.txt": "x/a", "test.txt": "y/a"}
    assert opened(files).examples["split"].tolist() == ["train", "test"]
    with pytest.raises(UserError, match=r"test\.txt, line 1: it could be any of 'images/x/a\.png'"):
        opened({"test.txt": "a"})


def notes(*ids):
    return json.dumps({"categories": [{"id": n, "name": ("dog", "cat")[n == 1]} for n in ids]})


@pytest.mark.parametrize(
    "names",
    [
        {"data.yaml": "names:\n- dog\n- cat\nnc: 2"},
        {"cfg/pets.yml": "names: {0: dog, 1: cat}"},
        {"data.yaml": "train: images\nnc: 2", "classes.txt": "dog\ncat"},
        {"labels/classes.txt": "\ufeffdog\r\ncat\r\n\r\n", "models/yolov5s.yaml": "nc: 80"},
        {"pets.names": "dog\ncat"},
        {"labels.txt": "dog\ncat"},
        {"notes.json": notes(0, 1)},
        {"notes.json": notes(1, 0), "classes.txt": "cat\ndog"},
    ],
)
def test_class_names_are_found(opened, names):
    assert opened(yolo("images/a", row="1 .5 .5 .2 .2") | names).class_names == ("cat",)


EMPTY = [f"images/{n}.png" for n in range(5)]


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": ROW},
        {"labels/a.txt": ROW, "data.yaml": "train: images\nnames: [cat]"},
        {"Annotations/a.xml": voc(voc_object()), "Annotations/0.xml": voc()},
        {"all.json": coco({}, names=["images/a.png", *EMPTY, "images/dropped.png"])},
        {"x.xml": cvat(cvat_image(cvat_box()), *(cvat_image(name=n[7:]) for n in EMPTY))},
        {"t.csv": "path,label,x,y,w,h\nimages/a.png,cat,1,1,5,5\n" + "\n".join(EMPTY)},
    ],
)
def test_photos_without_objects_are_counted_and_handed_on(opened, caplog, files):
    caplog.set_level("INFO")
    source = opened(photos("images/a.png", *EMPTY) | files, "t.csv" if "t.csv" in files else "")
    assert "Found 5 photos with no objects" in caplog.text
    assert source.whole_photos().examples["boxes"].map(len).tolist() == [1, 0, 0, 0, 0, 0]


def test_a_split_whose_labels_are_all_missing_is_no_background(opened):
    files = yolo("images/a") | {"x/b.png": None, "data.yaml": "train: images\ntest: x\nnc: 1"}
    with pytest.raises(UserError, match=r"no test photo has a label file, such as x/b\.txt"):
        opened(files)
    assert len(opened({}, skip_unreadable=True).whole_photos().examples) == 1


def test_label_files_in_an_unknown_place_are_not_passed_over(opened):
    with pytest.raises(UserError, match=r"test/boxes/b\.txt: it is not beside its photo"):
        opened(yolo("train/images/a") | {"test/images/b.png": None, "test/boxes/b.txt": ROW})


def track(number, *frames, more=""):
    boxes = [cvat_box(f'frame="{frame}" outside="0"') for frame in frames]
    end = cvat_box(f'frame="{frames[-1] + 1}" outside="1"')
    shapes = "".join([*boxes, end]).replace('label="cat" xtl="12"', f'xtl="{number}"')
    return f'<track id="{number}" label="cat" {more}>{shapes}</track>'


def test_frames_that_share_a_track_are_one_group(opened):
    frames = photos(*(f"images/frame_00000{n}.PNG" for n in range(6)))
    source = opened(frames | {"annotations.xml": cvat(track(0, 0, 1), track(1, 1, 2), track(2, 4))})
    assert source.examples["source"].str[18:].tolist() == [
        *("0.PNG#0", "1.PNG#0", "1.PNG#1", "2.PNG#0", "4.PNG#0")
    ]
    assert source.examples["group"].factorize()[0].tolist() == [0, 0, 0, 0, 1]
    assert len(source.whole_photos().examples) == 6
    assert opened({}, group_column="none").examples["group"].nunique() == 4


def test_each_subset_has_its_own_frames_and_tracks(opened):
    frames = photos("images/Train/frame_000000.PNG", "images/Test/frame_000000.PNG")
    tracks = [track(0, 0, more=f'subset="{subset}"') for subset in ("Train", "Test")]
    examples = opened(frames | {"annotations.xml": cvat(*tracks)}).examples
    assert (examples["split"].tolist(), examples["group"].nunique()) == (["train", "test"], 2)


def test_cvats_coco_keeps_its_tracks(opened):
    boxes = [{"image_id": n, "attributes": {"track_id": n // 2}} for n in range(3)]
    names = ("a.png", "b.png", "c.png")
    source = opened(photos(*names) | {"all.json": coco(*boxes, names=names)})
    assert source.examples["group"].factorize()[0].tolist() == [0, 0, 1]


def test_the_frames_of_a_video_in_coco_are_one_group(opened):
    names = ("a.png", "b.png", "c.png")
    images = [{"id": n, "file_name": name, "video_id": n // 2} for n, name in enumerate(names)]
    files = photos(*names) | {"all.json": coco(*({"image_id": n} for n in range(3)), images=images)}
    assert opened(files).examples["group"].factorize()[0].tolist() == [0, 0, 1]
    assert opened({}, reading_version=4).examples["group"].nunique() == 3


CLASS_FOLDERS = photos(*(f"{name}/{name}{n}.png" for name in ("cat", "dog") for n in range(3)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cat/cat0.json", '{"shapes": [], "imagePath": "cat0.png"}', "in LabelMe format"),
        ("via.json", '{"a": {"regions": [{"shape_attributes": {}}]}}', "in VIA format"),
        ("cat/cat0.txt", "Car 0 0 0 1 2 9 9 0 0 0 0 0 0 0", "in KITTI format"),
        ("cat/cat0.txt", ROW, "in YOLO format, but few"),
        ("cat/cat0.xml", voc(voc_object()), "in Pascal VOC format, but few"),
        ("x.xml", cvat(cvat_image('<tag label="a"/>', name="cat/cat0.png")), "as ImageNet"),
        ("annotations.xml", "", "has no boxes. Export the annotations again"),
        ("x.xml", cvat(track(0, 0)), 'Export the data as "CVAT for images"'),
    ],
)
def test_folder_names_never_stand_in_for_annotations(opened, name, text, message):
    with pytest.raises(UserError, match=message):
        opened(CLASS_FOLDERS | {name: text})
    assert opened({}, label_column="none").class_names == ("cat", "dog")
    assert opened({}, reading_version=4).class_names == ("cat", "dog")


@pytest.mark.parametrize(
    ("layout", "classes", "stored"),
    [
        ("cvat yolo project", ("cat",), {"a": ""}),
        ("supervision", ("0",), ABC),
        ("darknet without obj.data", ("cat",), dict.fromkeys(ABC, "")),
        ("voc trainval", ("cat",), ABC | {"a": ""}),
        ("coco in folders", ("cat",), dict.fromkeys(ABC, "")),
    ],
)
def test_a_stored_run_keeps_its_classes_and_splits(opened, layout, classes, stored):
    data, files = LAYOUTS[layout]
    source = opened(files, data, reading_version=4)
    assert (source.class_names, splits(source)) == (classes, stored)
