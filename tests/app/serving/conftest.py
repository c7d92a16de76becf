"""A real server that several test files share."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest


@dataclass
class Server:
    process: subprocess.Popen
    root: Path
    port: int
    http: httpx.Client
    log: Path

    def predict(self, body, model="colours"):
        return self.http.post(f"/v1/models/{model}:predict", json=body)

    def metric(self, sample, **options):
        text = self.http.get("/metrics", **options).text
        found = re.search(rf"^{re.escape(sample)} (\S+)", text, re.MULTILINE)
        return float(found[1]) if found else 0.0


@pytest.fixture(scope="session")
def start_server(colours, tmp_path_factory, eventually):
    """Run `python -m app.serve` on a folder that holds `colours`."""

    @contextmanager
    def start(*flags, key="", empty=False, open_files=None):
        root = tmp_path_factory.mktemp("served") / "models"
        root.mkdir()
        if not empty:
            shutil.copytree(colours.export_path(), root / "colours/1")
        log = root.with_name("log")
        command = [sys.executable, "-m", "app.serve", root, "--port", "0", *flags]
        if open_files:
            command = ["sh", "-c", f'ulimit -n {open_files} && exec "$@"', "sh", *command]
        environment = os.environ | {"SCALEPROOF_API_KEY": key}
        with log.open("w") as stderr:
            process = subprocess.Popen(command, stderr=stderr, env=environment)
        try:
            eventually(lambda: "Ready at" in log.read_text() or process.poll() is not None)
            ready = re.search(r"Ready at (http://127\.0\.0\.1:(\d+))/", log.read_text())
            assert ready, log.read_text()
            with httpx.Client(base_url=ready[1], timeout=120, trust_env=False) as http:
                yield Server(process, root, int(ready[2]), http, log)
        finally:
            process.kill()
            process.wait()

    return start


@pytest.fixture(scope="session")
def server(start_server):
    """With the common limit of 1,024 open files, which it may not raise."""
    open_files = 1024 if os.name == "posix" else None
    with start_server("--allowed-hosts", "models", open_files=open_files) as running:
        yield running
    assert "Traceback" not in running.log.read_text()
