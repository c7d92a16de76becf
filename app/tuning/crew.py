"""This machine's worker processes: one a device, each started again when it ends."""

import logging
import os
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Self

from app.tuning.addresses import NAME, Address
from pipelines.errors import UserError

POLL_SECONDS = 0.2

# A worker's exit statuses, and what it writes to standard output once it can take trials.
SEARCH_OVER, REFUSED, TIRED = 0, 2, 75
READY = "ready\n"

_MOST_FALSE_STARTS = 3
_log = logging.getLogger(__name__)


def assign_devices(
    workers: int | None, gpus: int, cores: int, environment: Mapping[str, str]
) -> list[dict[str, str]]:
    """Each worker's variables. The default is a worker for each GPU, or one for the CPU.

    More workers than GPUs take them in turn. All workers share the cores evenly.
    """
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",")[:gpus] if listed else range(gpus)
    visible = [str(name).strip() for name in names] or ["-1"]
    count = len(visible) if workers is None else workers
    threads = {}
    if count > 1:
        share = str(max(cores // count, 1))
        threads = {"TF_NUM_INTRAOP_THREADS": share, "OMP_NUM_THREADS": share}
    return [{"CUDA_VISIBLE_DEVICES": visible[n % len(visible)]} | threads for n in range(count)]


class Crew:
    """Trials run in workers, so that one that exhausts memory cannot take the search with it.

    A worker ends when its standard input closes, which the system sees to however the crew dies.
    """

    def __init__(
        self,
        chief: Address,
        devices: Sequence[dict[str, str]],
        logs: Path | None = None,
        *,
        checkpoints: Path,
        data: str | None = None,
    ) -> None:
        crew = uuid.uuid4().hex[:8]  # two machines may be given one name
        self._variables = [
            device | chief.variables(f"{crew}-{slot}") for slot, device in enumerate(devices)
        ]
        self._logs, self._arguments = logs, [str(checkpoints), data or ""]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._false_starts = [0] * len(devices)
        self.heard_the_end = False

    def __enter__(self) -> Self:
        for slot in range(len(self._variables)):
            self._start(slot)
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._processes.values():
            with process:
                process.kill()

    def kill(self, workers: Sequence[str]) -> None:
        """End those of `workers` that are ours. A frozen one would hold its device for ever."""
        for slot, process in self._processes.items():
            if self._variables[slot][NAME] in workers:
                process.kill()

    def replace_the_dead(self) -> None:
        for slot, process in list(self._processes.items()):
            if process.poll() is None:
                continue
            said = self._processes.pop(slot).communicate()[0].decode(errors="replace")
            status = process.returncode
            if status == SEARCH_OVER:
                self.heard_the_end = True
                continue
            if status == REFUSED:
                raise UserError(said.removeprefix(READY))
            self._false_starts[slot] = 0 if said == READY else self._false_starts[slot] + 1
            how = f"signal {-status}" if status < 0 else f"status {status}"
            if self._false_starts[slot] == _MOST_FALSE_STARTS:
                see = f" See {self._log_path(slot)}." if self._logs else ""
                raise UserError(
                    f"Worker {slot + 1} ended {_MOST_FALSE_STARTS} times before it could begin, "
                    f"last with {how}. If memory is short, use fewer --workers.{see}"
                )
            if status != TIRED:
                _log.warning("Worker %d ended with %s. Starting another.", slot + 1, how)
            self._start(slot)

    def _start(self, slot: int) -> None:
        # With -P and this process's path, a folder named `app` here cannot stand in for ours.
        command = [sys.executable, "-P", "-m", "app.tuning.worker", *self._arguments]
        environment = os.environ | self._variables[slot] | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment.pop("TF_CONFIG", None)
        if self._logs:
            self._logs.mkdir(exist_ok=True)
        with self._log_path(slot).open("ab") if self._logs else nullcontext() as log:
            self._processes[slot] = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )

    def _log_path(self, slot: int) -> Path:
        return (self._logs or Path()) / f"worker-{slot + 1}.log"
