"""The server against TensorFlow Serving's REST API, and what it adds to it."""

import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import pytest

from scaleproof.inference.predictor import Predictor

PREDICT = "/v1/models/colours:predict"


@pytest.fixture(scope="module")
def expected(colours):
    predictor = Predictor.open(colours.folder)
    return lambda pixels: predictor.probabilities(pixels[None])[0]


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def probabilities(response):
    assert response.status_code == 200, response.text
    return [row["probabilities"] for row in response.json()["predictions"]]


@pytest.mark.parametrize("path", ["colours", "colours/versions/1", "colours/versions/001"])
def test_status_and_metadata(server, path):
    ok = {"error_code": "OK", "error_message": ""}
    assert server.http.get(f"/v1/models/{path}").json() == {
        "model_version_status": [{"version": "1", "state": "AVAILABLE", "status": ok}]
    }
    metadata = server.http.get(f"/v1/models/{path}/metadata").json()
    assert metadata["model_spec"] == {"name": "colours", "signature_name": "", "version": "1"}
    signature = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["method_name"] == "tensorflow/serving/predict"
    assert signature["inputs"]["images"]["dtype"] == "DT_UINT8"
    assert signature["inputs"]["images"]["tensor_shape"] == {
        "dim": [{"size": size, "name": ""} for size in ("-1", "-1", "-1", "3")],
        "unknown_rank": False,
    }
    assert set(signature["outputs"]) == {"label", "probabilities"}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("extra", [{}, {"signature_name": "serving_default"}])
def test_rows_and_columns(server, colours, picture, expected, named, extra):
    images = [picture(seed) for seed in range(3)]
    lists, wanted = [image.tolist() for image in images], [expected(image) for image in images]
    labels = [colours.manifest().class_names[row.argmax()] for row in wanted]

    rows = server.predict({"instances": [{"images": x} for x in lists] if named else lists} | extra)
    np.testing.assert_allclose(probabilities(rows), wanted, atol=1e-5)
    assert [row["label"] for row in rows.json()["predictions"]] == labels

    body = {"inputs": {"images": lists} if named else lists} | extra
    columns = server.predict(body, "colours/versions/1").json()["outputs"]
    np.testing.assert_allclose(columns["probabilities"], wanted, atol=1e-5)
    assert columns["label"] == labels


def test_files_and_pixels_of_any_size_share_a_request(server, picture, png, expected):
    images = [picture(0, 40, 30), picture(1, 5, 90), picture(2, 33, 33)]
    instances = [b64(png(images[0])), images[1].tolist(), {"images": b64(png(images[2]))}]
    wanted = [expected(image) for image in images]
    answer = server.predict({"instances": instances})
    np.testing.assert_allclose(probabilities(answer), wanted, atol=1e-5)
    uploads = [("any name", ("a.png", png(image))) for image in images]
    answer = server.http.post(PREDICT, files=uploads)
    np.testing.assert_allclose(probabilities(answer), wanted, atol=1e-5)


def test_json_may_be_zipped_or_sent_as_curl_does(server, picture, expected):
    body = json.dumps({"instances": [picture(0).tolist()]}).encode()
    for content, headers in (
        (body, {"Content-Type": "application/x-www-form-urlencoded"}),
        (gzip.compress(body), {"Content-Encoding": "gzip"}),
    ):
        answer = server.http.post(PREDICT, content=content, headers=headers)
        np.testing.assert_allclose(probabilities(answer), [expected(picture(0))], atol=1e-5)


@pytest.mark.parametrize("padding", [0, 9 * 2**20])
def test_gzip_must_be_whole(server, padding):
    body = gzip.compress(b'{"instances": [[[[1,2,3]]]]}' + b" " * padding)
    for content, status in ((body, 200), (body[:-4], 400), (body[1:], 400), (b"", 400)):
        answer = server.http.post(PREDICT, content=content, headers={"Content-Encoding": "gzip"})
        assert answer.status_code == status
    assert server.metric("scaleproof_queued_bytes") == 0


def test_a_client_that_offers_http2_is_answered_in_http1(server, picture, png, expected):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    file = png(picture(0)) + b"\r\nUpgrade: h2c\r\n" * 40_000  # A body is never rewritten.
    for _ in range(2):  # The second request reuses the connection.
        answer = server.http.post(PREDICT, files={"image": file}, headers=offer)
        np.testing.assert_allclose(probabilities(answer), [expected(picture(0))], atol=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "JSON Parse error"),
        ('{"instances": [', "JSON Parse error"),
        (b"\x89PNG\r\n", "-F image=@"),
        ('{"instances": ["aGVsbG8="]}', '{"b64": ...}'),
        ("[]", "Expected `object`"),
        ("{}", "Missing 'inputs' or 'instances'"),
        ('{"instances": []}', "No values"),
        ('{"instances": 3}', "Expected `array`"),
        ('{"instances": [[[[1,2,3]]]], "inputs": []}', "only one"),
        ('{"instances": [[[[1,2,3]]]], "signature_name": "other"}', "not found in signature def"),
        ('{"instances": [{"pixels": [[[1,2,3]]]}]}', "named 'images'"),
        ('{"instances": [[[[0.1,0.2,0.3]]]]}', "whole numbers"),
        ('{"instances": [[[1,2,3]]]}', "[height][width][channels]"),
        ('{"instances": [[[[1]]]]}', "[height, width, 3]"),
        ('{"instances": [[[[1,2,3]]], {"b64": "*"}]}', "Image 1: 'b64' is not valid"),
        ('{"inputs": {"b64": "aGVsbG8="}}', "Image 0 cannot be read"),
    ],
)
def test_a_bad_body_gets_400_and_its_cause(server, body, message):
    answer = server.http.post(PREDICT, content=body)
    assert (answer.status_code, list(answer.json())) == (400, ["error"])
    assert message in answer.json()["error"]


def test_a_server_without_a_key_refuses_other_sites(server):
    for headers, status in (
        ({"Host": "models:8501"}, 200),  # by --allowed-hosts
        ({"Host": "other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
    ):
        answer = server.http.post(PREDICT, json={"instances": [[[[1, 2, 3]]]]}, headers=headers)
        assert answer.status_code == status


def test_an_upload_without_a_file_says_how_to_send_one(server):
    answer = server.http.post(PREDICT, files={"image": (None, "photo.jpg")})
    assert answer.status_code == 400
    assert "-F image=@" in answer.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "status", "message"),
    [
        ("POST", "/v1/models/no:predict", 404, "Servable not found for request: Latest(no)"),
        ("POST", "/v1/models/colours/versions/9:predict", 404, "Specific(colours, 9)"),
        ("GET", "/v1/models/no", 404, "Could not find any versions of model no"),
        ("GET", "/v1/models/colours/versions/9", 404, "Could not find version 9"),
        ("GET", "/v1/models/no/metadata", 404, "Servable not found"),
        ("GET", PREDICT, 400, "Malformed request"),
        ("POST", "/v1/models/colours:classify", 400, "Use :predict"),
        ("POST", "/v1/models/colours/labels/stable:predict", 400, "version label"),
        ("GET", "/v1/models/..", 404, "Could not find"),
        ("GET", "/v1/models/..%2Fmodels%2Fcolours", 400, "Malformed request"),
        ("GET", "/v1/models/../models/colours/metadata", 400, "Malformed request"),
        ("GET", "/elsewhere", 404, "Not Found"),
        ("DELETE", "/v1/models/colours", 405, "Method Not Allowed"),
    ],
)
def test_a_bad_path_gets_an_error_object(server, method, path, status, message):
    connection = HTTPConnection("127.0.0.1", server.port)  # It sends the path as written.
    connection.request(method, path)
    answer = connection.getresponse()
    assert answer.status == status
    assert message in json.load(answer)["error"]


def test_concurrent_requests_get_their_own_answers_beside_bad_ones(server, picture, png, expected):
    images = [picture(seed, 12 + seed % 7, 16 + seed % 5) for seed in range(96)]
    files = [png(image)[: 60 if seed % 4 == 0 else None] for seed, image in enumerate(images)]
    counters = [
        f'scaleproof_requests_total{{code="{code}",model="colours"}}' for code in (200, 400)
    ]
    before = [server.metric(counter) for counter in counters]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda file: server.predict({"instances": [b64(file)]}), files))
    for seed, (image, answer) in enumerate(zip(images, answers, strict=True)):
        if seed % 4 == 0:
            assert answer.status_code == 400
        else:
            np.testing.assert_allclose(probabilities(answer), [expected(image)], atol=1e-5)
    assert [server.metric(counter) for counter in counters] == [before[0] + 72, before[1] + 24]
    assert server.metric("scaleproof_queued_images") == 0
