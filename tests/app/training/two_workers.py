"""Trains on two workers with folders of their own, kills one, and resumes. Prints what they said.

Workers listen on every interface, so this runs only in a network namespace with just loopback.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

CLUSTER = {"worker": ["127.0.0.1:23450", "127.0.0.1:23451"]}


def start(index, flags, running):
    folder = Path(f"worker{index}")
    folder.mkdir(exist_ok=True)
    config = json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": index}})
    process = subprocess.Popen(
        [sys.executable, "-m", "app.train", "--out", "run", "--allow-no-key", *flags],
        cwd=folder,
        env=os.environ | {"TF_CONFIG": config},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    running.callback(process.kill)
    return process


def ending(process):
    output = process.stdout.read()
    return {"status": process.wait(), "output": output}


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with ExitStack() as running:
        chief, other = (start(index, sys.argv[1:], running) for index in range(2))
        assert any(line.startswith("Epoch 1/") and "loss" in line for line in other.stdout)
        other.kill()
        bereaved = ending(chief)
        resumed = [start(index, ["--resume"], running) for index in range(2)]
        print(json.dumps([bereaved, *map(ending, resumed)]))
