"""Files as labelling tools write them, for photos of 40 by 20 pixels."""

import csv
import io
import json

ROW = "0 .5 .5 .2 .2"


def photos(*names):
    return dict.fromkeys(names)


def yolo(*names, labels=lambda name: name.replace("images/", "labels/"), row=ROW):
    return {f"{n}.png": None for n in names} | {f"{labels(n)}.txt": row for n in names}


def coco(*boxes, names=("a.png",), size=(40, 20), **more):
    images = [
        {"id": n, "file_name": name, "width": size[0], "height": size[1]}
        for n, name in enumerate(names)
    ]
    usual = {"image_id": 0, "category_id": 1, "bbox": [12, 9, 16, 2]}
    annotations, categories = [usual | box for box in boxes], [{"id": 1, "name": "cat"}]
    return json.dumps(
        {"images": images, "annotations": annotations, "categories": categories} | more
    )


def voc_object(corners=(13, 10, 28, 11), more="", name="cat"):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    return f"<object><name>{name}</name><bndbox>{box}</bndbox>{more}</object>"


def voc(*parts):
    size = "<size><width>40</width><height>20</height></size>"
    return f"<annotation>{size}{''.join(parts)}</annotation>"


def cvat_box(more=""):
    return f'<box label="cat" xtl="12" ytl="9" xbr="28" ybr="11" {more}/>'


def cvat_image(*shapes, name="a.png", more=""):
    return f'<image name="{name}" width="40" height="20" {more}>{"".join(shapes)}</image>'


def cvat(*parts):
    return f"<annotations><version>1.1</version>{''.join(parts)}</annotations>"


SIZE = {"original_width": 40, "original_height": 20}
RECTANGLE = {"x": 30, "y": 45, "width": 40, "height": 10, "rotation": 0}
CAT = RECTANGLE | {"rectanglelabels": ["cat"]}


def studio_row(*regions, name="a.png", number=1, **more):
    """A task as JSON-MIN and CSV have it."""
    labelled = {"label": [region | SIZE for region in regions]} if regions else {}
    return {"image": f"/data/upload/1/0a1b2c3d-{name}", "annotation_id": number} | labelled | more


def studio_annotation(*regions, **more):
    return {"result": [{"from_name": "any", "value": region} | SIZE for region in regions]} | more


def studio_task(*annotations, name="a.png", **data):
    return {"data": {"image": f"/data/upload/1/0a1b2c3d-{name}"} | data, "annotations": annotations}


def as_csv(*rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: 0 for row in rows for key in row}))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()})
    return text.getvalue()


def corners(source):
    return [tuple(round(side, 3) for side in box) for box in source.examples["box"]]


def splits(source):
    """By the photo's name, without its folder and suffix."""
    names = source.examples["source"].str.extract(r"([^/]+)\.\w+#")[0]
    return dict(zip(names, source.examples["split"], strict=True))
