"""Builders made here stand in for TFDS's own. The only server is on a loopback port of ours."""

import hashlib
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.checksums import UrlInfo

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), dtype=np.uint8)
PIXELS = {image.tobytes() for image in IMAGES}

# Runs `prepare` on `fetched_shapes`, from the address that it is given.
PREPARE = """
import signal, sys
from app import prepare
from tests.pipelines.sources import test_tfds

signal.signal(signal.SIGINT, signal.default_int_handler)
test_tfds.FetchedShapes.url_infos = {sys.argv[1]: None}
prepare.main(["--data", "tfds:fetched_shapes"])
"""


class LocalShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    url_infos: ClassVar = {}

    def _info(self):
        features = {
            "picture": tfds.features.Image(shape=(6, 6, 3)),
            "kind": tfds.features.ClassLabel(names=["zebra", "ant"]),
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features), supervised_keys=("picture", "kind")
        )

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(range(8)),
            "validation": self._generate_examples(range(8, 10)),
            "test": self._generate_examples(range(10, 12), withheld=True),
        }

    def _generate_examples(self, rows, withheld=False):
        for row in rows:
            yield row, {"picture": IMAGES[row], "kind": -1 if withheld else row % 2}


class FetchedShapes(LocalShapes):
    """Its pixels come from the last address in `url_infos`."""

    def _split_generators(self, dl_manager):
        pixels = dl_manager.download([*self.url_infos][-1]).read_bytes()
        images = np.frombuffer(pixels, np.uint8).reshape(IMAGES.shape)
        return {"train": enumerate({"picture": image, "kind": 0} for image in images)}


class ManualShapes(LocalShapes):
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Register, and ask for shapes.bin."

    def _split_generators(self, dl_manager):
        (dl_manager.manual_dir / "shapes.bin").read_bytes()


class Host(BaseHTTPRequestHandler):
    """Answers each request with the next of `server.replies`."""

    def do_GET(self):
        reply = self.server.replies.pop(0)
        if reply == "silence":
            self.server.asked.set()
            self.rfile.read()
        if reply in ("silence", "hang up"):
            return
        body = IMAGES.tobytes()[:: -1 if reply == "other bytes" else 1]
        self.send_response(reply if isinstance(reply, int) else 200)
        self.send_header("Content-Length", 2**40 if reply in ("cut", "endless") else len(body))
        self.end_headers()
        self.wfile.write(body)
        if reply == "endless":
            self.server.asked.set()
            with suppress(OSError):
                while not self.server.left.wait(0.01):
                    self.wfile.write(body * 8)
            self.server.left.set()

    def log_message(self, *arguments):
        pass


class LocalWords(LocalShapes):
    def _info(self):
        features = tfds.features.FeaturesDict({"text": tfds.features.Text()})
        return self.dataset_info_from_configs(features=features)


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """Fail, instead of going out, if TFDS turns to its bucket or its community registry."""

    def refuse(*arguments, **options):
        pytest.fail("TFDS tried to reach Google Cloud Storage.")

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils.exists", refuse)
    monkeypatch.setattr("tensorflow_datasets.core.community.community_register", refuse)


def publish(monkeypatch, *ports):
    pixels = IMAGES.tobytes()
    info = UrlInfo(tfds.core.utils.Size(len(pixels)), hashlib.sha256(pixels).hexdigest(), "s.bin")
    urls = {f"http://127.0.0.1:{port}/s.bin": info for port in ports}
    monkeypatch.setattr(FetchedShapes, "url_infos", urls)


@pytest.fixture
def closed_port(monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        publish(monkeypatch, unused.getsockname()[1])
        yield unused.getsockname()[1]


@pytest.fixture
def host(monkeypatch, closed_port):
    """The server of `fetched_shapes`, which also lists a dead address that it does not use."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.replies, server.asked, server.left = [], threading.Event(), threading.Event()
        publish(monkeypatch, closed_port, server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.left.set()
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that each retry would have waited."""
    seconds = []
    monkeypatch.setattr(
        "urllib3.Retry.sleep", lambda retry, *_: seconds.append(retry.get_backoff_time())
    )
    return seconds


def fetched_pixels():
    source = open_source(DataSettings("tfds:fetched_shapes"))
    return {source.load(row, 3).tobytes() for row in source.examples.index}


def test_a_builder_gives_its_labelled_images_names_and_splits(capsys):
    source = open_source(DataSettings("tfds:local_shapes"))
    assert (source.name, source.location) == ("local_shapes", "tfds:local_shapes")
    assert (source.class_names, source.is_published) == (("zebra", "ant"), True)
    found = {
        source.load(row.Index, 3).tobytes(): (row.label, row.split)
        for row in source.examples.itertuples()
    }
    splits = ["train"] * 8 + ["validation"] * 2
    assert found == {IMAGES[row].tobytes(): (row % 2, splits[row]) for row in range(10)}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("trouble", [[], [503], [503] * 10, ["hang up"] * 5, ["silence"]])
def test_a_download_outlasts_a_troubled_server(host, trouble, pauses, monkeypatch):
    monkeypatch.setattr("pipelines.sources.tfds_download.SILENCE_SECONDS", 0.5)
    host.replies += [*trouble, 200]
    assert fetched_pixels() == PIXELS
    assert fetched_pixels() == PIXELS  # The server has no reply left.


def test_a_server_may_take_longer_to_answer_than_to_connect(host, monkeypatch):
    def slowly(handler, answer=Host.do_GET):
        threading.Event().wait(0.6)
        answer(handler)

    monkeypatch.setattr("pipelines.sources.tfds_download.CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(Host, "do_GET", slowly)
    host.replies.append(200)
    assert fetched_pixels() == PIXELS


def test_without_a_network_the_file_can_be_put_where_the_error_says(closed_port, pauses, tmp_path):
    with pytest.raises(UserError, match=r"(?s)s\.bin failed.*refused.*\.npz.*IDX") as refusal:
        fetched_pixels()
    assert sum(pauses) < 2  # TFDS alone would wait 204 seconds.

    manual = tmp_path / "tfds/downloads/manual/s.bin"
    assert str(manual) in str(refusal.value)
    manual.parent.mkdir()
    manual.write_bytes(IMAGES.tobytes())
    assert fetched_pixels() == PIXELS


def test_a_name_that_cannot_be_looked_up_is_soon_given_up_on(closed_port, pauses, monkeypatch):
    def no_resolver(*arguments):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr("socket.getaddrinfo", no_resolver)
    with pytest.raises(UserError, match="failure in name resolution"):
        fetched_pixels()
    assert sum(pauses) < 2


def test_a_dead_proxy_is_named_and_soon_given_up_on(closed_port, pauses, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed_port}")
    with pytest.raises(UserError, match=r"through the proxy.*refused"):
        fetched_pixels()
    assert sum(pauses) < 2


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ([404], "HTTP code: 404"),
        ([503] * 11, "too many 503"),
        (["cut"], "IncompleteRead"),
        (["other bytes"], "wrong checksum"),
    ],
)
def test_a_failed_download_gives_its_reason_and_can_be_repeated(host, replies, reason, pauses):
    host.replies += [*replies, 200]
    with pytest.raises(UserError, match=reason):
        fetched_pixels()
    assert fetched_pixels() == PIXELS


@pytest.mark.parametrize(("files", "reason"), [([], "is empty"), (["other.bin"], "No such file")])
def test_a_set_to_be_fetched_by_hand_gives_the_reason_and_the_steps(tmp_path, files, reason):
    (manual := tmp_path / "tfds/downloads/manual").mkdir(parents=True)
    for name in files:
        (manual / name).touch()
    with pytest.raises(UserError, match=reason) as refusal:
        open_source(DataSettings("tfds:manual_shapes"))
    assert str(refusal.value).count("Register, and ask") == 1


def test_an_interrupt_in_python_ends_the_transfer_and_deletes_its_part(host, tmp_path):
    def interrupt():
        host.asked.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    host.replies += ["endless", 200]
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        fetched_pixels()
    signal.signal(signal.SIGUSR1, before)
    assert host.left.wait(30)
    assert not list(tmp_path.rglob("*.tmp.*"))
    assert fetched_pixels() == PIXELS


@pytest.mark.slow
def test_ctrl_c_ends_a_command_whose_server_is_silent(host):
    host.replies.append("silence")
    command = [sys.executable, "-c", PREPARE, [*FetchedShapes.url_infos][-1]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not host.asked.wait(0.1):
                assert process.poll() is None, process.stderr.read()
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, said.splitlines()[-1]) == (130, "Interrupted.")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_set", "no data set named 'no_such_set'"),
        ("huggingface:mnist", "community data set"),
        ("local_words", "not an image classification set.*text"),
        ("two words", "Cannot open tfds:two words"),
    ],
)
def test_wrong_names_are_explained(name, message):
    with pytest.raises(UserError, match=message):
        open_source(DataSettings(f"tfds:{name}"))
