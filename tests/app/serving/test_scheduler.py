"""Turns, batches and hang-ups, in a real server whose models wait for the test at each batch.

Every image is of one grey, which tells the requests apart.
"""

import base64
import json
import math
import queue
import re
import shutil
import socket
import threading
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection

import httpx
import numpy as np
import pytest
import uvicorn

from app.serving import limits, loaded, photos, scheduler
from app.serving.connections import Connection
from app.serving.repository import Repository
from app.serving.routes import create_app
from app.serving.settings import ServerSettings
from scaleproof.inference.exports import CARD_FILE

BREAKS_THE_MODEL = 13


@pytest.fixture(scope="module")
def repository(colours, tmp_path_factory):
    """The same model as `fitted`, and twice as one that reads original pixels."""
    root = tmp_path_factory.mktemp("scheduled")
    for name in ("fitted", "a", "b"):
        card = shutil.copytree(colours.export_path(), root / name / "1") / CARD_FILE
        fields = json.loads(card.read_text()) | {"reads_originals": name != "fitted"}
        card.write_text(json.dumps(fields))
    (repository := Repository(root, keep=1)).refresh()
    return repository


class Gated:
    def __init__(self, port, png, eventually, stack):
        self.port, self.png, self.eventually, self.stack = port, png, eventually, stack
        self.http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)
        )
        self.calls, self.held, self.decoded = queue.Queue(), [], []
        self.is_open = False

    def forward(self, real, images):
        greys, gate = images.max(axis=(1, 2, 3)).tolist(), threading.Event()
        self.calls.put((greys, gate))
        assert self.is_open or gate.wait(60)
        if BREAKS_THE_MODEL in greys:
            raise ValueError("This image breaks the model.")
        return real(images)

    def started(self):
        """The greys of the next batch, which stays in the model."""
        greys, gate = self.calls.get(timeout=60)
        self.held.append(gate)
        return greys

    def next(self, finishing=0):
        """Let one batch finish, and return the one that takes its thread."""
        self.held.pop(finishing).set()
        return self.started()

    def open(self):
        self.is_open = True
        for gate in [*self.held, *(gate for _, gate in list(self.calls.queue))]:
            gate.set()

    def metric(self, sample):
        found = re.search(rf"^{re.escape(sample)} (\S+)", self.http.get("/metrics").text, re.M)
        return float(found[1]) if found else 0

    def wait_for(self, requests):
        self.eventually(lambda: self.metric("scaleproof_scheduled_requests") == requests)

    def send(self, model, greys, sides=None, zoom=False, queued=True, **fields):
        """Send files, and return the connection once the request is in the scheduler."""
        sides = sides or [20] * len(greys)
        shapes = [(3 * side // 4, side, 3) for side in sides]
        pixels = map(partial(np.full, dtype=np.uint8), shapes, greys)
        files = [{"b64": base64.b64encode(self.png(each)).decode()} for each in pixels]
        path = f"/models/{model}/zoom" if zoom else f"/v1/models/{model}:predict"
        before = self.metric("scaleproof_scheduled_requests")
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        self.stack.callback(connection.close)
        connection.request("POST", path, json.dumps({"instances": files} | fields))
        self.wait_for(before + queued)
        return connection


@pytest.fixture
def start(repository, png, eventually, monkeypatch):
    def start(threads=1, batching=True):
        monkeypatch.setattr(scheduler, "THREADS", threads)
        app = create_app(repository, ServerSettings(batching=batching))
        config = uvicorn.Config(app, http=Connection, lifespan="off", log_config=None)
        listener, server = socket.create_server(("127.0.0.1", 0)), uvicorn.Server(config)
        gated = Gated(listener.getsockname()[1], png, eventually, stack)
        for model in repository.latest().values():
            model.batch_size = model.predictor.batch_size = 4
            real = model.predictor.forward
            monkeypatch.setattr(model.predictor, "forward", lambda x, f=real: gated.forward(f, x))
        decode = photos.decode
        monkeypatch.setattr(photos, "decode", lambda *a: gated.decoded.append(a) or decode(*a))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        stack.callback(gated.open)
        return gated

    monkeypatch.delenv("SCALEPROOF_API_KEY", raising=False)
    monkeypatch.setattr(loaded, "BATCH_SECONDS", math.inf)
    with ExitStack() as stack:
        yield start


def answer(connection):
    response = connection.getresponse()
    assert response.status == 200
    return json.load(response)


LONG = {
    "files": {"greys": [1] * 50},
    "boxes": {"greys": [1], "boxes": [[2, 2, 12, 12]] * 50},
    "page": {"greys": [1], "zoom": True},
}


def test_one_photo_does_not_wait_for_long_requests_to_end(start):
    server = start()
    first = server.send("a", [1] * 50)
    assert server.started() == [1] * 4
    second, single = server.send("a", [2] * 50), server.send("a", [3], [30])
    assert [server.next() for _ in range(4)] == [[2] * 4, [3], [1] * 4, [2] * 4]
    assert len(answer(single)["predictions"]) == 1
    server.open()
    assert [len(answer(each)["predictions"]) for each in (first, second)] == [50, 50]


def test_a_long_request_is_not_starved_by_new_ones(start):
    server = start()
    server.send("a", [1] * 50)
    server.started()
    server.send("a", [2], [30])
    assert server.next() == [2]
    server.send("a", [3], [30])
    assert [server.next(), server.next()] == [[1] * 4, [3]]


@pytest.mark.parametrize("kind", LONG)
def test_models_take_turns_however_many_requests_one_has(start, kind):
    server = start()
    long = [server.send("a", **LONG[kind])]
    server.started()
    long += [server.send("a", **LONG[kind]) for _ in range(2)]
    other = server.send("b", [2])
    assert server.next() == [2]
    server.open()
    assert all(map(answer, [other, *long]))


def test_a_busy_model_keeps_its_thread_while_another_is_slow(start):
    server = start(threads=2)
    server.send("a", [1] * 50)
    assert [server.started(), server.started()] == [[1] * 4] * 2
    server.send("b", [2] * 50)
    assert [server.next(finishing=1) for _ in range(3)] == [[2] * 4] * 3
    assert server.next(finishing=0) == [1] * 4


def test_large_images_run_one_at_a_time_beside_the_others(start, monkeypatch):
    monkeypatch.setattr(scheduler, "LARGE_PIXELS", 1000)
    server = start(threads=2)
    for grey in (1, 2):
        server.send("a", [grey], [40])
    server.send("a", [3])
    assert sorted([server.started(), server.started()]) == [[1], [3]]
    assert len(server.decoded) == 2


@pytest.mark.parametrize(
    ("model", "batching", "batches"),
    [
        ("a", True, [[1, 2, 3, 4], [5], [6], [7]]),
        ("fitted", True, [[1, 2, 3, 4], [5, 6, 7]]),
        ("fitted", False, [[1], [2, 3], [4], [5], [6], [7]]),
    ],
)
def test_waiting_files_share_a_batch_if_the_model_gets_them_at_one_size(
    start, repository, model, batching, batches
):
    real = repository.latest()[model].predictor.forward
    server = start(batching=batching)
    server.send(model, [0])
    server.started()
    requests = {(1,): 20, (2, 3): 20, (4,): 20, (5,): 20, (6,): 30, (7,): 20}
    sent = [server.send(model, greys, [side] * len(greys)) for greys, side in requests.items()]
    assert [server.next() for _ in batches] == batches
    server.open()
    found = [row["probabilities"] for each in sent for row in answer(each)["predictions"]]
    expected = real(np.arange(1, 8, dtype=np.uint8).repeat(12 * 16 * 3).reshape(7, 12, 16, 3))
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-5)


def test_a_slow_model_gets_smaller_batches(start, monkeypatch):
    monkeypatch.setattr(loaded, "BATCH_SECONDS", 0)
    server = start()
    server.send("a", [1] * 8)
    assert [server.started(), server.next(), server.next()] == [[1] * 4, [1], [1]]


def test_a_request_that_breaks_the_model_fails_alone(start):
    server = start()
    server.send("a", [0])
    server.started()
    sent = [server.send("a", [grey]) for grey in (1, BREAKS_THE_MODEL, 2)]
    assert server.next() == [1, BREAKS_THE_MODEL, 2]
    server.open()
    assert [each.getresponse().status for each in sent] == [200, 500, 200]


@pytest.mark.parametrize("kind", LONG)
def test_nothing_more_is_decoded_or_run_for_clients_that_hung_up(start, kind):
    server, counter = start(), 'scaleproof_requests_total{code="499",model="a"}'
    before, running = server.metric(counter), server.send("a", **LONG[kind])
    server.started()
    decoded, waiting = len(server.decoded), server.send("a", **LONG[kind])
    last = server.send("a", [2], [30])
    running.close()
    waiting.close()
    server.wait_for(1)
    assert server.next() == [2]
    server.open()
    assert answer(last)
    assert (server.calls.qsize(), len(server.decoded)) == (0, decoded + 1)
    assert server.metric("scaleproof_queued_images") == 0
    assert server.metric(counter) - before == (0 if kind == "page" else 2)


def test_a_hang_up_is_noticed_after_a_body_that_paused_the_reading(start, monkeypatch):
    """uvicorn stops reading once it holds 64 KB of a body, as it does for most photos."""
    monkeypatch.setattr("uvicorn.protocols.http.httptools_impl.HIGH_WATER_LIMIT", 0)
    server = start()
    sent = server.send("a", [1] * 50, padding=" " * 10**6)  # which takes several reads
    server.started()
    sent.close()
    server.wait_for(0)
    assert server.calls.empty()


def test_photos_held_between_turns_wait_for_room(start, monkeypatch, eventually):
    monkeypatch.setattr(limits, "HELD_PIXELS", 500)
    server = start()
    first = server.send("a", **LONG["boxes"])
    server.started()
    second = server.send("a", **LONG["boxes"] | {"greys": [2]}, queued=False)
    eventually(lambda: server.metric("scaleproof_queued_images") == 100)
    assert [server.next() for _ in range(3)] == [[1] * 4] * 3
    assert len(server.decoded) == 1
    first.close()
    server.open()
    assert len(answer(second)["predictions"][0]["object_labels"]) == 50
