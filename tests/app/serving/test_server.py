"""The server in operation: limits, reloading, the key and stopping."""

import base64
import gzip
import json
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import numpy as np
import pytest

from app import serve
from app.exporting.exporter import export_run
from app.serving.connections import reserve_open_files
from app.serving.limits import BODY_BYTES, Allowance, RequestError
from app.serving.settings import ServerSettings
from scaleproof.errors import UserError

pytestmark = pytest.mark.slow

PREDICT = "/v1/models/colours:predict"
PIXEL = [[[1, 2, 3]]]


def begin_request(server, length, start=b"", headers=()):
    """A request of which only the start has been sent."""
    connection = HTTPConnection("127.0.0.1", server.port, timeout=120)
    connection.request("POST", PREDICT, start, {"Content-Length": str(length), **dict(headers)})
    return connection


def test_a_body_past_the_limit_is_refused_however_it_comes(server):
    assert begin_request(server, BODY_BYTES + 1).getresponse().status == 413
    chunks = (b" " * 2**20 for _ in range(BODY_BYTES // 2**20 + 1))
    assert server.http.post(PREDICT, content=chunks).status_code == 413
    bomb, zipped = gzip.compress(bytes(BODY_BYTES + 1), 1), {"Content-Encoding": "gzip"}
    assert server.http.post(PREDICT, content=bomb, headers=zipped).status_code == 413
    largest = json.dumps({"instances": [PIXEL]}).encode().ljust(BODY_BYTES)
    assert server.http.post(PREDICT, content=largest).status_code == 200


@pytest.mark.parametrize(("model", "status"), [("colours", b"413"), ("missing", b"404")])
def test_a_client_that_asks_to_close_hears_why_it_is_refused(server, model, status):
    body = bytes(BODY_BYTES + 1)
    head = f"POST /v1/models/{model}:predict HTTP/1.1\r\nConnection: close\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        assert connection.makefile("rb").read().split()[1] == status


def test_a_connection_that_asks_to_close_is_closed(server):
    assert server.http.get("/", headers={"Connection": "close"}).headers["Connection"] == "close"


def test_a_header_without_end_is_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nLong: " + b"x" * 66_000)
        assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize("count", [1, 60])
def test_headers_may_hold_64_kb_even_if_they_come_at_once(server, count):
    def post(size):
        headers = {f"X-{index}": "x" * (size // count) for index in range(count)}
        return server.http.post(PREDICT, json={"instances": [PIXEL]}, headers=headers)

    refusal = post(65_600)
    assert (refusal.status_code, "64 KB" in refusal.text) == (400, True)
    assert post(64_000).status_code == 200


@pytest.mark.parametrize(
    "start",
    [
        b"",
        b"GET / HTTP/1.1\r\nUnfinished: ",
        f"POST {PREDICT} HTTP/1.1\r\nContent-Length: 9\r\n\r\n{{".encode(),
    ],
    ids=["silent", "in the headers", "in the body"],
)
def test_a_client_gets_past_more_stalled_connections_than_the_server_has_files(server, start):
    reserve_open_files()  # This process needs as many.
    with ExitStack() as stalled:
        for _ in range(1100):
            connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
            stalled.enter_context(connection).sendall(start)
        body = json.dumps({"instances": [PIXEL]}).encode()
        with closing(begin_request(server, len(body), body)) as client:
            assert client.getresponse().status == 200
        connection.setblocking(False)
        with pytest.raises(BlockingIOError):  # Still open: the client did not wait for a timeout.
            connection.recv(1)


def test_headers_that_trickle_or_never_come_are_given_up_on(server, eventually):
    def is_closed(connection, more=b""):
        try:
            connection.send(more)
            return not connection.recv(2**16)
        except BlockingIOError:
            return False
        except ConnectionError:
            return True

    body = json.dumps({"instances": [PIXEL]}).encode()
    with ExitStack() as stack:
        slow_body = stack.enter_context(closing(begin_request(server, len(body), body[:5])))
        address = ("127.0.0.1", server.port)
        silent, first, second = (
            stack.enter_context(socket.create_connection(address)) for _ in range(3)
        )
        second.sendall(b"HEAD /healthz HTTP/1.1\r\n\r\n")
        assert second.recv(2**16).startswith(b"HTTP/1.1 200")
        for connection in (first, second):
            connection.sendall(b"GET / HTTP/1.1\r\nSlow: ")
        for connection in (silent, first, second):
            connection.setblocking(False)
        eventually(lambda: is_closed(first, b"x") & is_closed(second, b"x") & is_closed(silent))
        slow_body.send(body[5:])  # A body has longer.
        assert slow_body.getresponse().status == 200


def test_a_batch_may_hold_1024_images(server, picture, png):
    assert (
        len(server.predict({"inputs": [picture(0).tolist()] * 1024}).json()["outputs"]["label"])
        == 1024
    )
    assert server.predict({"instances": [PIXEL] * 1025}).status_code == 413
    uploads = [("image", png(picture(0)))] * 1025
    assert server.http.post(PREDICT, files=uploads).status_code == 413


@pytest.mark.parametrize(("side", "count"), [(14_143, 1), (14_000, 6)])
def test_too_many_pixels_are_refused_from_the_headers(server, picture, png, side, count):
    file = bytearray(png(picture(0)))
    file[16:24] = struct.pack(">II", side, side)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    answer = server.predict({"instances": [{"b64": base64.b64encode(file).decode()}] * count})
    assert answer.status_code == 413
    assert "megapixels" in answer.json()["error"]


def test_an_absurdly_long_image_is_refused(server, png):
    thread = png(np.zeros((1, 65_536), np.uint8))
    assert server.http.post(PREDICT, files={"image": thread}).status_code == 413


def test_stalled_gzip_bodies_hold_only_what_they_sent(server, eventually):
    start, zipped = gzip.compress(bytes(BODY_BYTES))[:-8], {"Content-Encoding": "gzip"}
    with ExitStack() as uploads:
        for _ in range(8):
            uploads.enter_context(closing(begin_request(server, len(start) + 8, start, zipped)))
        eventually(lambda: server.metric("scaleproof_queued_bytes") == 8 * len(start))
        assert server.predict({"instances": [PIXEL]}).status_code == 200
    eventually(lambda: server.metric("scaleproof_queued_bytes") == 0)


def test_a_stalled_body_gives_way_when_the_queue_is_full(server, eventually):
    with ExitStack() as stack:
        uploads = [
            stack.enter_context(closing(begin_request(server, BODY_BYTES, bytes(BODY_BYTES - 1))))
            for _ in range(4)
        ]
        eventually(lambda: server.metric("scaleproof_queued_bytes") == 4 * (BODY_BYTES - 1))
        eventually(lambda: server.predict({"instances": [PIXEL]}).status_code == 200)
        [dropped], _, _ = select.select([upload.sock for upload in uploads], [], [], 30)
        assert dropped.recv(12) == b"HTTP/1.1 408"
        assert server.metric("scaleproof_queued_bytes") == 3 * (BODY_BYTES - 1)
    eventually(lambda: server.metric("scaleproof_queued_bytes") == 0)


def test_too_many_images_at_once_get_503_and_the_rest_their_answers(server, eventually):
    def statuses():
        with ThreadPoolExecutor(6) as pool:
            bodies = [{"instances": [PIXEL] * 700}] * 6
            answers = pool.map(server.predict, bodies)
            return {(answer.status_code, answer.headers.get("Retry-After")) for answer in answers}

    eventually(lambda: statuses() == {(200, None), (503, "1")})
    assert server.metric("scaleproof_queued_images") == 0


def test_a_request_larger_than_the_queue_fits_when_it_is_alone():
    queue = Allowance(4)
    queue.take(10)
    with pytest.raises(RequestError, match="full"):
        queue.take(1)
    queue.give_back(10)
    queue.take(2)
    queue.take(2)
    assert queue.used == 4


def test_versions_change_under_load_with_no_request_dropped(
    server, colours, make_run, eventually, tmp_path
):
    def answer(model="live"):
        response = server.predict({"instances": [PIXEL]}, model)
        assert response.status_code == 200, response.text
        return tuple(np.round(response.json()["predictions"][0]["probabilities"], 3))

    def states():
        found = server.http.get("/v1/models/live").json().get("model_version_status", [])
        return {int(version["version"]): version["state"] for version in found}

    def keep_asking():
        while not done.wait(0.01):
            answer()

    live, done = server.root / "live", threading.Event()
    shutil.copytree(colours.export_path(), live / "1")
    eventually(lambda: states() == {1: "AVAILABLE"})
    first = answer()
    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        stack.callback(done.set)
        clients = [pool.submit(keep_asking) for _ in range(2)]
        export_run(make_run(tmp_path / "new", seed=1), name="live", export_to=server.root)
        eventually(lambda: 2 in states())
        second = answer()
        assert second != first == answer("live/versions/1")

        broken = shutil.copytree(live / "1", tmp_path / "3")
        graph = (broken / "saved_model.pb").read_bytes()
        (broken / "saved_model.pb").write_bytes(graph[: len(graph) // 2])
        broken.rename(live / "3")
        shutil.rmtree(live / "1")
        eventually(lambda: states() == {3: "END", 2: "AVAILABLE"})
        assert answer() == second

        (live / "3/saved_model.pb").write_bytes(graph)  # as when a slow copy ends
        eventually(lambda: states()[3] == "AVAILABLE")
        assert answer() == first
    for client in clients:
        client.result()
    assert "Version 3 of live did not load" in server.log.read_text()
    assert server.metric('scaleproof_model_version{model="live"}') == 3
    shutil.rmtree(live)
    eventually(lambda: not states())


def test_a_server_with_a_key_from_an_empty_folder_to_sigterm(start_server, colours, eventually):
    body, key = json.dumps({"instances": [PIXEL]}).encode(), {"Authorization": "Bearer secret"}
    with start_server(key="secret", empty=True) as server:
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        shutil.copytree(colours.export_path(), server.root / "colours/1")
        eventually(lambda: server.http.head("/readyz").status_code == 200)
        for path in ("/v1/models/colours", "/models", "/metrics"):
            assert server.http.get(path).status_code == 401
            assert server.http.get(path, headers={"Authorization": "Bearer no"}).status_code == 401
            assert server.http.get(path, headers=key).status_code == 200
            assert server.http.get(path, headers={"X-API-Key": "secret"}).status_code == 200
        assert "API key" in server.predict({"instances": [PIXEL]}).json()["error"]
        assert server.http.get("/healthz").json() == {"status": "ok", "models": 1}
        assert server.http.head("/healthz").status_code == 200

        def port_is_closed():
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", server.port)):
                return False
            return True

        request = begin_request(server, len(body), body[:5], key)
        eventually(lambda: server.metric("scaleproof_queued_bytes", headers=key) == 5)
        server.process.send_signal(signal.SIGTERM)
        eventually(port_is_closed)
        request.send(body[5:])
        assert len(json.load(request.getresponse())["predictions"]) == 1
        assert server.process.wait(60) == 0


def test_an_onnx_export_and_its_page_are_served_without_tensorflow(
    start_server, server, make_run, picture, png, eventually, tmp_path, monkeypatch
):
    version = export_run(make_run(tmp_path / "run"), export_to=tmp_path, format="onnx")
    files = {"image": png(picture(0, 40, 30))}
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")  # The log then names every import.
    with start_server(empty=True) as light:
        shutil.copytree(version, light.root / ".new/1").parent.rename(light.root / "colours")
        eventually(lambda: light.http.get("/readyz").is_success)
        both = (light.http, server.http)  # The other has the same model as a SavedModel.
        for path, read in (
            (PREDICT, lambda answer: answer["predictions"][0]["probabilities"]),
            ("/models/colours/zoom", lambda answer: answer["probabilities"]),
        ):
            found, expected = (read(http.post(path, files=files).json()) for http in both)
            np.testing.assert_allclose(found, expected, atol=1e-4)
        found, expected = (http.get("/v1/models/colours/metadata").json() for http in both)
        assert found == expected
    imported = {line.split("|")[-1].strip() for line in light.log.read_text().splitlines()}
    assert imported & {"onnxruntime", "tensorflow", "keras", "google.protobuf"} == {"onnxruntime"}


def test_other_addresses_need_a_key_or_the_flag(monkeypatch):
    monkeypatch.setenv("SCALEPROOF_API_KEY", " ")
    for address in ("0.0.0.0", "::", "192.0.2.1"):
        with pytest.raises(UserError, match="needs an API key"):
            ServerSettings(host=address).check_exposure(address)
        ServerSettings(host=address, api_key="secret").check_exposure(address)
        ServerSettings(host=address, allow_no_key=True).check_exposure(address)


def test_a_folder_whose_every_export_is_broken_is_refused(colours, tmp_path):
    for name, file in (("a/1", "saved_model.pb"), ("b/2", "assets.extra/model.json")):
        (shutil.copytree(colours.export_path(), tmp_path / name) / file).write_text("damaged")
    command = [sys.executable, "-m", "app.serve", tmp_path, "--port", "0"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 2
    for message in ("Version 1 of a did not load", "Version 2 of b did not load", "No export in"):
        assert message in ended.stderr


def test_mistakes_at_the_start_are_named(server, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("SCALEPROOF_API_KEY", raising=False)
    busy = ["--port", server.port]  # So that a check that fails to refuse opens nothing.
    for flags, message in (
        ([tmp_path / "missing", *busy], "is not a folder"),
        ([server.root / "colours", *busy], "is one model"),
        ([tmp_path, *busy], "Choose another --host or --port"),
        ([tmp_path, *busy, "--allowed-hosts", "http://models:80"], "Leave out the scheme"),
        ([tmp_path, *busy, "--host", "0.0.0.0"], "needs an API key"),
    ):
        with pytest.raises(SystemExit, match="2"):
            serve.main([str(flag) for flag in flags])
        assert message in capsys.readouterr().err
