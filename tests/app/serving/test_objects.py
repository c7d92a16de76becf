"""Objects and given boxes from the server."""

import base64
import json
import shutil

import numpy as np
import pytest

import scaleproof
from tests.squares import CORNERS, NAMES, photo

pytestmark = pytest.mark.slow
RED, GREEN = NAMES
SIZE = (200, 120, 200, 120)


@pytest.fixture(scope="module", autouse=True)
def _served(server, finder, eventually):
    shutil.copytree(finder.export_path(), server.root / "finder/1")
    eventually(lambda: server.http.get("/v1/models/finder/metadata").is_success)
    yield
    shutil.rmtree(server.root / "finder")
    eventually(lambda: not server.http.get("/v1/models/finder/metadata").is_success)


@pytest.fixture
def images(png):
    return [{"b64": base64.b64encode(png(each)).decode()} for each in (photo(), photo([]))]


def test_an_answer_holds_its_objects_and_no_padding(server, images):
    full, empty = server.predict({"instances": images}, "finder").json()["predictions"]
    assert (full["label"], full["object_labels"]) == (RED, [RED, GREEN, RED])
    np.testing.assert_allclose(np.multiply(full["object_boxes"], SIZE), CORNERS[:3], atol=1e-3)
    assert (empty["label"], empty["object_boxes"], empty["object_labels"]) == ("unknown", [], [])
    assert not [name for name in full if name.startswith("candidate")]

    outputs = server.predict({"inputs": images}, "finder").json()["outputs"]
    assert outputs["object_probabilities"] == [full["object_probabilities"], [0, 0, 0]]
    assert np.shape(outputs["object_boxes"]) == (2, 3, 4)

    at_input_size = photo()[68:84, 18:34].tolist()
    [row] = server.predict({"instances": [at_input_size]}, "finder").json()["predictions"]
    assert (row["label"], row["object_labels"]) == (RED, [RED])


def test_min_probability_is_a_field_of_json_or_of_a_form(server, images, png):
    body = {"instances": images[:1], "min_probability": 0.99}
    [row] = server.predict(body, "finder").json()["predictions"]
    assert (row["label"], row["is_known"], row["object_labels"]) == ("unknown", False, [])
    form = {"files": {"image": png(photo())}, "data": {"min_probability": "0.3"}}
    [row] = server.http.post("/v1/models/finder:predict", **form).json()["predictions"]
    assert row["object_labels"] == [RED, GREEN, RED, GREEN]


def test_given_boxes_are_classified_in_their_order_by_any_model(server, images, png, colours):
    boxes = [CORNERS[1], [100, 90, 130, 110], CORNERS[0]]
    body = {"instances": images[::-1], "boxes": [[], boxes]}
    empty, full = server.predict(body, "finder").json()["predictions"]
    assert (empty["object_labels"], full["object_labels"][::2]) == ([], [GREEN, RED])
    assert full["object_is_known"] == [True, False, True]
    np.testing.assert_allclose(np.multiply(full["object_boxes"], SIZE), boxes)

    form = {"files": {"image": png(photo())}, "data": {"boxes": json.dumps(full["object_boxes"])}}
    [row] = server.http.post("/v1/models/colours:predict", **form).json()["predictions"]
    expected = scaleproof.load(colours.export_path()).predict(photo(), boxes=boxes)
    assert row["object_labels"] == expected["label"].tolist()
    np.testing.assert_allclose(row["object_probabilities"], expected["probability"], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "fields", "status", "cause"),
    [
        ("finder", {"min_probability": 25}, 400, "from 0 to 1"),
        ("colours", {"min_probability": 0.5}, 400, "needs a model that finds objects"),
        ("finder", {"boxes": [[], []], "min_probability": 0.5}, 400, "leave out"),
        ("finder", {"boxes": [CORNERS]}, 400, "each of the 2 images"),
        ("finder", {"boxes": [[], [[1, 2, 3]]]}, 400, "xmin, ymin, xmax, ymax"),
        ("finder", {"boxes": [[], [[300, 0, 400, 50]]]}, 400, "Box 0 of image 1: the box from"),
        ("finder", {"boxes": [CORNERS * 256, CORNERS[:1]]}, 413, "1,024 boxes"),
    ],
)
def test_a_mistake_is_named(server, images, model, fields, status, cause):
    response = server.predict({"instances": images} | fields, model)
    assert response.status_code == status
    assert cause in response.json()["error"]
    assert server.metric("scaleproof_queued_images") == 0
