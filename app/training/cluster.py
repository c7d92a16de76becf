"""The replicas that train together, and how their processes agree. One process is a cluster too."""

import json
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import tensorflow as tf

from app.training.devices import grow_gpu_memory
from scaleproof.errors import UserError

Value = TypeVar("Value")
_log = logging.getLogger(__name__)
_joined: "Cluster | None" = None


@dataclass(frozen=True)
class Cluster:
    """Worker 0 is the chief: it alone decides, reads checkpoints and writes files.

    The methods are collective, so every worker must call them in the same order.
    """

    strategy: tf.distribute.Strategy
    worker: int = 0
    workers: int = 1

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def from_chief(self, message: bytes) -> bytes:
        """The chief's message. Sending it over the network spares workers a shared file system."""
        return self._gather(message if self.is_chief else b"")[0]

    def agree(self, value: Value) -> Value:
        """The chief's version of a value that JSON can hold."""
        if self.workers == 1:
            return value
        return json.loads(self.from_chief(json.dumps(value).encode()))

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on one worker, fail on all, rather than leave the rest waiting."""
        try:
            yield
        except Exception as error:
            self._gather((str(error) or repr(error)).encode(errors="replace"))
            raise
        self.wait()

    def wait(self) -> None:
        """Stand in for a `together` block in which this worker has nothing to do."""
        for worker, failure in enumerate(self._gather(b"")):
            if failure:
                raise UserError(f"Worker {worker} stopped: {failure.decode()}")

    @contextmanager
    def watching_peers(self) -> Iterator[None]:
        """Explain the errors with which TensorFlow reports a dead worker."""
        try:
            yield
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
            if self.workers == 1:
                raise
            raise UserError(
                "Lost contact with another worker. Start all workers again with --resume."
            ) from None

    def _gather(self, message: bytes) -> list[bytes]:
        """Every worker's message, by adding arrays in which each fills only its own part."""
        if self.workers == 1:
            return [message]
        lengths = self._sum(np.eye(self.workers, dtype=np.int64)[self.worker] * len(message))
        starts = np.cumsum(lengths) - lengths
        words = np.zeros(lengths.sum() // 8 + 1, np.int64)
        own = slice(starts[self.worker], starts[self.worker] + len(message))
        words.view(np.uint8)[own] = np.frombuffer(message, np.uint8)
        joined = self._sum(words).tobytes()
        return [joined[start : start + size] for start, size in zip(starts, lengths, strict=True)]

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """Add over workers, counting each once however many replicas it has."""
        local_replicas = self.replicas // self.workers
        parts = self.strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(
                values * (replica.replica_id_in_sync_group % local_replicas == 0)
            )
        )
        return self.strategy.reduce("SUM", parts, axis=None).numpy()


def join_cluster(*, allow_no_key: bool = False) -> Cluster:
    """Use every GPU, and every worker in `TF_CONFIG`. Call it before any TensorFlow operation.

    A process joins once, so only the first call needs `allow_no_key`.
    """
    global _joined
    _joined = _joined or _join(allow_no_key)
    return _joined


def _join(allow_no_key: bool) -> Cluster:
    worker, workers = read_tf_config(os.environ.get("TF_CONFIG") or "{}")
    # TensorFlow's server binds 0.0.0.0 even if every address is loopback (grpc_server_lib.cc).
    if workers > 1 and not allow_no_key:
        raise UserError(
            "With several workers in TF_CONFIG, TensorFlow listens on every network interface "
            "without authentication, whatever their addresses. Anyone who reaches the port can run "
            "code on this machine. On a private network, pass --allow-no-key to every worker. To "
            "train on this machine alone, unset TF_CONFIG."
        )
    grow_gpu_memory()
    if workers > 1:
        _log.info("Worker %d of %d is waiting for the others in TF_CONFIG.", worker, workers)
        on_terminate = signal.getsignal(signal.SIGTERM)
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        signal.signal(signal.SIGTERM, on_terminate)  # TensorFlow's own handler only takes note
        return Cluster(strategy, worker, workers)
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return Cluster(tf.distribute.MirroredStrategy(devices))
    return Cluster(tf.distribute.get_strategy())


def read_tf_config(text: str) -> tuple[int, int]:
    """This worker's rank, and the number of workers. A `chief` task ranks first."""
    try:
        config = json.loads(text)
        jobs = config.get("cluster")
        if not jobs:
            return 0, 1
        if others := jobs.keys() - {"chief", "worker"}:
            raise ValueError(f"only chief and worker tasks can train, not {sorted(others)}")
        tasks = [(job, index) for job in sorted(jobs) for index in range(len(jobs[job]))]
        own = (config["task"]["type"], int(config["task"]["index"]))
        if own not in tasks:
            raise ValueError(f"the cluster has no {own[0]} {own[1]}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"TF_CONFIG is not valid ({type(error).__name__}: {error}). Unset it, or follow "
            '{"cluster": {"worker": ["HOST:PORT", ...]}, "task": {"type": "worker", "index": 0}}.'
        ) from error
    return tasks.index(own), len(tasks)
