"""Runs the commands in its argument on a Ray cluster, and kills a worker during the first."""

import importlib
import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.two_nodes import two_nodes
from scaleproof.cluster import on_cluster, ordered_map
from scaleproof.errors import UserError
from scaleproof.tensorflow_setup import load_tensorflow


def kill_the_reader(pipe, image):
    """Wait until a worker opens the pipe, put the image in its place, and kill that worker."""
    with pipe.open("wb"):
        place = str(pipe.absolute())
        while not (readers := [x for x in psutil.Process().children(True) if reads(x, place)]):
            time.sleep(0.05)
        image.replace(pipe)
        readers[0].kill()
        time.sleep(1)  # The pipe stays open, so that the worker reads nothing before it dies.


def reads(process, path):
    with suppress(OSError):
        return any(str(x.readlink()) == path for x in Path(f"/proc/{process.pid}/fd").iterdir())


def check_the_map():
    """Both nodes work, results keep their order, and a worker unpickles the function once."""
    import ray

    calls = []
    (started := Path("started").absolute()).mkdir()

    def slow(number):
        """Waits for the other node, or the first worker to start could do all the work."""
        calls.append(number)
        (started / (node := ray.get_runtime_context().get_node_id())).touch()
        while len([*started.iterdir()]) < 2:
            time.sleep(0.05)
        time.sleep(0.2 * (number % 2))
        return number, node, len(calls)

    def refuse(_):
        raise UserError("Mend it.")

    numbers, nodes, counts = zip(*ordered_map(slow, range(20)), strict=True)
    assert (numbers, len(set(nodes)), calls) == (tuple(range(20)), 2, []), (numbers, nodes, calls)
    assert max(counts) > 2, counts
    for _ in range(100):  # Cancelling the task that had failed would end this process at times.
        with pytest.raises(UserError, match=r"^Mend it\.\nA worker"):
            next(ordered_map(refuse, [0]))


def run(command, *flags):
    """The number of maps that the command ran on the cluster."""
    from scaleproof.cluster.ray_tasks import RayCluster

    maps, real = [], RayCluster.map
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RayCluster, "map", lambda *x: maps.append(x) or real(*x))
        importlib.import_module(f"app.{command}").main(flags)
    return len(maps)


if __name__ == "__main__":
    with two_nodes() as address, on_cluster(address):  # One connection keeps the workers warm.
        check_the_map()
        load_tensorflow()
        from tests.conftest import save_undrawn

        pytest.MonkeyPatch().setattr("matplotlib.figure.Figure.savefig", save_undrawn)
        (image := Path("last.png")).rename(kept := Path("kept.png"))
        os.mkfifo(image)
        threading.Thread(target=kill_the_reader, args=(image, kept), daemon=True).start()
        maps = [run(*command, "--cluster", address) for command in json.loads(sys.argv[1])]
        assert not kept.exists()
        unshared = f"/proc/self/fd/{os.dup2(os.open(image, os.O_RDONLY), 900)}"
        with pytest.raises(SystemExit):
            run(*json.loads(sys.argv[1])[0][:2], unshared, "--cluster", address)
        Path("maps.json").write_text(json.dumps(maps))
