"""Fetching from a stand-in for Hugging Face on loopback."""

import hashlib
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

from app.models.backbones import load_backbone
from app.models.backbones.pins import pinned
from app.recipes import hub
from app.recipes.licenses import notices
from app.recipes.networks import Pretrained
from pipelines.records.cache_folders import prune
from scaleproof.errors import UserError
from tests.app.models.publishers.checkpoints import checkpoint

NAME = "hf://someone/vit"
FIRST, SECOND = "a" * 40, "b" * 40
FILES = ["config.json", "model.safetensors", "preprocessor_config.json"]


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, name = self.path[1:].partition("/resolve/")
        revision, _, name = name.partition("/")
        commit = self.server.main if revision == "main" else revision
        path = self.server.commits.get(commit, Path()) / name
        error = None if path.is_file() else "EntryNotFound"
        error = error if commit in self.server.commits else "RevisionNotFound"
        errors = {"someone/vit": error, "someone/gated": "GatedRepo"}
        error = errors.get(repository, "RepoNotFound")
        content = b"" if error else path.read_bytes()
        self.send_response(404 if error else 200)
        self.send_header("X-Error-Code", error if self.server.names_errors and error else "")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        time.sleep(self.server.delay if self.path.endswith("safetensors") else 0)
        self.wfile.write(content)


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "ours"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "theirs"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def point(port):
        address = f"http://127.0.0.1:{port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    return point


@pytest.fixture
def server(point_at, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.delay = checkpoint("vit", tmp_path / "published"), 0
        server.commits, server.main, server.names_errors = {FIRST: server.files}, FIRST, True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


@pytest.fixture
def closed():
    """A port that refuses connections, until it is told to listen."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield port


def contents(folder):
    return [(folder / name).read_bytes() for name in FILES]


def test_either_cache_is_enough_without_a_network(server, point_at, closed, tmp_path):
    hub.fetch(NAME)
    point_at(closed.getsockname()[1])
    (ours,), _ = prune(tmp_path / "ours", 0)
    assert not ours.folder.path.exists()
    hub.fetch(NAME)
    (tmp_path / "theirs").rename(tmp_path / "gone")
    hub.fetch(NAME)
    assert contents(hub.pinned_folder(NAME)) == contents(server.files)


def test_a_run_gets_its_commit_after_the_publisher_changes_the_weights(server, tmp_path):
    begun = pinned(Pretrained(backbone=NAME))
    first = (server.files / "model.safetensors").read_bytes()
    assert (begun.commit, begun.weights_sha256) == (FIRST, hashlib.sha256(first).hexdigest())
    expected = load_backbone(begun, (20, 20)).model.get_weights()

    server.main, server.commits[SECOND] = SECOND, shutil.copytree(server.files, tmp_path / "new")
    (tmp_path / "new/model.safetensors").write_bytes(first[:-4] + np.float32(7).tobytes())
    for cache in ("ours", "theirs"):
        shutil.rmtree(tmp_path / cache)
    assert pinned(Pretrained(backbone=NAME)).commit == SECOND
    np.testing.assert_equal(load_backbone(begun, (20, 20)).model.get_weights(), expected)
    assert pinned(Pretrained(backbone=f"{NAME}@{FIRST}")).weights_sha256 == begun.weights_sha256
    with pytest.raises(UserError, match="have changed since"):
        load_backbone(replace(begun, commit=""), (20, 20))


@pytest.mark.parametrize("is_declared", [False, True])
def test_offline_only_the_scaling_needs_the_preprocessors_file(
    server, point_at, closed, monkeypatch, is_declared
):
    for name in FILES[:2]:
        hf_hub_download("someone/vit", name)
    point_at(server.server_port if is_declared else closed.getsockname()[1])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_declared)
    assert load_backbone(Pretrained((0, 1), backbone=NAME), (20, 20)).offset == [0] * 3
    with pytest.raises(UserError, match=r"without its preprocessor_config\.json.*--pixel-range"):
        load_backbone(Pretrained(backbone=NAME), (20, 20))
    point_at(server.server_port)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert load_backbone(Pretrained(backbone=NAME), (20, 20)).offset != [0] * 3


def test_the_licence_is_fetched_also_from_a_mirror_that_names_no_errors(server, point_at, closed):
    server.names_errors = False
    (server.files / "LICENSE.txt").write_text("Ask first.")
    (server.files / "README.md").write_text("---\nlicense: other\n---\n")
    hub.fetch(NAME)
    point_at(closed.getsockname()[1])
    heading, text = notices(NAME, hub.commit_of(NAME))
    assert (heading.endswith(f"/tree/{FIRST}\nLicence: other"), text) == (True, "Ask first.")


def test_a_slow_download_is_not_cut_off(server, monkeypatch):
    monkeypatch.setattr(hub, "_SECONDS_TO_ANSWER", 1)
    server.delay = 1.2
    hub.fetch(NAME)
    assert contents(hub.pinned_folder(NAME)) == contents(server.files)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://someone/typo", "no model 'someone/typo'"),
        ("hf://not a/name/at all", "no model"),
        ("hf://someone/gated", "Accept its terms"),
        (f"{NAME}@{SECOND}", "no commit, tag or branch"),
        (NAME, r"has no model\.safetensors"),
    ],
)
def test_a_wrong_name_is_not_blamed_on_the_network(server, name, message):
    (server.files / "model.safetensors").unlink()
    with pytest.raises(UserError, match=message):
        hub.fetch(name)


def test_a_silent_network_is_given_up_on(point_at, closed, monkeypatch):
    monkeypatch.setattr(hub, "_SECONDS_TO_ANSWER", 0.1)
    closed.listen()
    point_at(closed.getsockname()[1])
    with pytest.raises(UserError, match=r"No answer in.*--backbone none"):
        hub.fetch(NAME)


def test_a_refused_connection_is_reported_without_importing_keras(closed, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    script = "import sys; sys.modules.update(keras=None, tensorflow=None); "
    script += f"from app.recipes.hub import fetch; fetch({NAME!r})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "--backbone none" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(("scaling", "is_trusted"), [("[[1], [0]]", True), ("null", False)])
def test_an_old_conversion_counts_only_with_its_scaling(point_at, closed, scaling, is_trusted):
    point_at(closed.getsockname()[1])
    folder = hub.pinned_folder(name := "hf://timm/resnet18.a1_in1k")
    folder.mkdir(parents=True)
    (folder / "backbone.keras").touch()
    (folder / "scaling.json").write_text(scaling)
    with nullcontext() if is_trusted else pytest.raises(UserError, match="Cannot fetch"):
        hub.fetch(name)
