"""A Ray cluster of two nodes on this machine, with a token and without usage statistics.

Ray listens on every interface, so this runs only in a network namespace with just loopback.
"""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

ADDRESS = "127.0.0.1:6379"


@contextmanager
def two_nodes() -> Iterator[str]:
    """Each has one CPU, and another working folder than this process. Yields the address."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Run this under `unshare --net`, with only loopback up.")
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    with ExitStack() as running:
        folder = os.environ["RAY_TMPDIR"] = running.enter_context(TemporaryDirectory(dir="/tmp"))
        start = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block"]
        start += ["--num-cpus=1", "--object-store-memory=1000000000", "--disable-usage-stats"]
        for role in (["--head", "--include-dashboard=false"], [f"--address={ADDRESS}"]):
            node = running.enter_context(
                subprocess.Popen([*start, *role], cwd=folder, stdout=subprocess.PIPE, text=True)
            )
            running.callback(node.terminate)
            if not any("runtime started" in line for line in node.stdout or ()):
                raise SystemExit("Ray did not start.")
        yield ADDRESS
