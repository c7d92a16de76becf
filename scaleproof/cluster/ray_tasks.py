"""An ordered map as Ray tasks. Ray runs a task again if its worker or its machine dies."""

import logging
import os
import pickle
import socket
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import ray
from ray import cloudpickle

from scaleproof.cluster import THREADS_VARIABLE
from scaleproof.errors import UserError
from scaleproof.tensorflow_setup import load_tensorflow
from scaleproof.wording import counted, first_line

_MOST_CPUS = 4
"""For one worker. Several small workers use a large machine better than one does."""
_AHEAD_PER_WORKER, _MOST_BYTES_AHEAD = 3, 2**30
_RETRIES = 5
_SECONDS_TO_CONNECT, _SECONDS_TO_WARN = 10, 60
_log = logging.getLogger(__name__)

_unpickled: dict[str, Any] = {}
"""In a worker: the function of the latest map, by the map's key."""


class RayCluster:
    def __init__(self) -> None:
        cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        machines = [count for count in cpus if count]
        self._cpus = min([*machines, _MOST_CPUS]) if machines else 1
        self._task = ray.remote(num_cpus=self._cpus, max_retries=_RETRIES)(_task())
        self._has_warned = False
        workers = counted(sum(count // self._cpus for count in machines), "worker")
        each, nodes = counted(self._cpus, "CPU"), counted(len(machines), "machine")
        _log.info("The cluster has %s of %s, on %s.", workers, each, nodes)

    def map(self, function: Callable[[Any], Iterable[Any]], chunks: Iterable[Any]) -> Iterator[Any]:
        """For each chunk in order, the list of what the function yields.

        After an error the few pending tasks run on, until the connection closes. `ray.cancel` of a
        task that is just ending fails a check in Ray 2.61, which ends this process without a word.
        """
        version, set_up = import_module("scaleproof").__version__, None
        pending: deque[tuple[ray.ObjectRef, int]] = deque()
        for chunk in chunks:
            set_up = set_up or self._set_up(function)
            data = pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL)
            pending.append((self._task.remote(version, set_up, data), len(data)))
            while pending and self._is_full(pending):
                yield self._next(pending)
        while pending:
            yield self._next(pending)

    def _set_up(self, function: Callable[[Any], Any]) -> tuple[Any, ...]:
        """The arguments of `worker_function`."""
        if uses_tensorflow := "tensorflow" in sys.modules:
            import_module("scaleproof.cluster.graphs")
        # Ray would fetch the function for every task if its reference were not inside a list.
        pickled = [ray.put(cloudpickle.dumps(function))]
        return uuid.uuid4().hex, pickled, self._cpus, uses_tensorflow

    def _next(self, pending: deque[tuple[ray.ObjectRef, int]]) -> list[Any]:
        task, _ = pending.popleft()
        if not (self._has_warned or ray.wait([task], timeout=_SECONDS_TO_WARN)[0]):
            self._has_warned = True
            _log.info("Waiting for the cluster. `ray status` shows whether it has free CPUs.")
        return _result(task)

    def _is_full(self, pending: deque[tuple[ray.ObjectRef, int]]) -> bool:
        """Machines may join and leave meanwhile, so the workers are counted each time."""
        if sum(size for _, size in pending) > _MOST_BYTES_AHEAD:
            return True
        workers = max(ray.cluster_resources().get("CPU", 0) // self._cpus, 1)
        return len(pending) >= _AHEAD_PER_WORKER * workers


@contextmanager
def connected(address: str) -> Iterator[RayCluster]:
    """Join a running cluster, and never start one. A caller's own connection is used and kept."""
    if ray.is_initialized():
        yield RayCluster()
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        if address != "auto":  # Ray would try a wrong address for several minutes.
            socket.create_connection(_host_and_port(address), _SECONDS_TO_CONNECT).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise UserError(
            f"Cannot join the Ray cluster at {address}: {first_line(error)} Run this on one of "
            "its machines, with the address that `ray start --head` printed."
        ) from error
    with redirect_stdout(sys.stderr):  # Ray would report a dead worker among the results.
        try:
            yield RayCluster()
        finally:
            ray.shutdown()


def _host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("it is not HOST:PORT or `auto`")
    return parts.hostname, parts.port


def _result(task: ray.ObjectRef) -> list[Any]:
    try:
        result = ray.get(task)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            refusal = UserError(str(error.cause))
            refusal.add_note("A worker said so. Every machine needs the data at the same path.")
            raise refusal from error
        raise
    except ray.exceptions.RayError as error:
        raise UserError(
            f"The cluster could not finish a task, even on other workers: {first_line(error)} "
            "Check that its machines are up and have enough memory."
        ) from error
    if isinstance(result, str):
        raise UserError(f"{result} Install the same version and extras on every machine.")
    return pickle.loads(result)


def _task() -> Callable[..., bytes | str]:
    """A nested function is sent by value, so it also runs where scaleproof is missing."""

    def task(version: str, set_up: tuple[Any, ...], chunk: bytes) -> bytes | str:
        try:
            if (own := import_module("scaleproof").__version__) != version:
                return f"The worker on {socket.gethostname()} has scaleproof {own}, not {version}."
            function = import_module("scaleproof.cluster.ray_tasks").worker_function(*set_up)
        except ImportError as error:
            return f"The worker on {socket.gethostname()} failed to start: {error}."
        return pickle.dumps(list(function(pickle.loads(chunk))), pickle.HIGHEST_PROTOCOL)

    return task


def worker_function(key: str, pickled: list[ray.ObjectRef], cpus: int, tensorflow: bool) -> Any:
    if key not in _unpickled:
        _unpickled.clear()
        os.environ |= dict.fromkeys((THREADS_VARIABLE, "TF_NUM_INTRAOP_THREADS"), str(cpus))
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The task has reserved no GPU.
        if tensorflow:
            load_tensorflow()
        _unpickled[key] = pickle.loads(ray.get(pickled[0]))
    return _unpickled[key]
