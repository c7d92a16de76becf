"""This machine's worker processes, and the address at which they find the chief."""

import ipaddress
import logging
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from scaleproof.errors import UserError

_WORKER = "from scaleproof.packages import imported; imported('app.tuning.worker_process').run()"
"""`-m app.tuning` would fail where PYTHONPATH leads to a user's own `app`."""

HOST, PORT, NAME = "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"
# A worker's exit statuses, and what it writes to standard output once it can take trials.
SEARCH_OVER, REFUSED, RECYCLED, READY = 0, 2, 75, "ready\n"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Address:
    """KerasTuner's variables. The default is a chief on a free port of this machine alone."""

    host: str = "127.0.0.1"
    port: int = 0
    name: str = "chief"

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        missing = [name for name in (HOST, PORT, NAME) if not environment.get(name)]
        if len(missing) == 3:
            return cls()
        if missing:
            raise UserError(f"Set {' and '.join(missing)} too, or none of KerasTuner's variables.")
        host, port = environment[HOST].strip("[]"), environment[PORT]
        if not (port.isdecimal() and 0 < int(port) < 2**16):
            raise UserError(f"{PORT} must be a port from 1 to 65535, not {port!r}.")
        return cls(f"[{host}]" if ":" in host else host, int(port), environment[NAME])

    def require_loopback(self) -> None:
        """gRPC listens on every address that the host's name resolves to."""
        try:
            found = socket.getaddrinfo(self.host.strip("[]"), self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot listen on {self}: {error}. Check {HOST}.") from error
        if not all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found):
            raise UserError(
                f"Other machines can reach {self.host}, and the chief has no authentication: "
                "anyone there could read the search's settings and report false scores. On a "
                f"private network, pass --allow-no-key. Otherwise set {HOST} to 127.0.0.1."
            )

    def variables(self, worker: str) -> dict[str, str]:
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(self.host, self.host)
        # gRPC would otherwise go through any web proxy that the environment names.
        return {HOST: host, PORT: str(self.port), NAME: worker, "no_grpc_proxy": host.strip("[]")}

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def assign_devices(workers: int | None, gpus: int, cores: int) -> list[dict[str, str]]:
    """Each worker's variables. They take the GPUs in turn, and share the cores evenly."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = [str(n).strip() for n in (listed.split(",")[:gpus] if listed else range(gpus))]
    visible, count = visible or ["-1"], max(gpus, 1) if workers is None else workers
    limited = ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS") if count > 1 else ()
    threads = {name: str(max(cores // count, 1)) for name in limited}
    return [{"CUDA_VISIBLE_DEVICES": visible[n % len(visible)]} | threads for n in range(count)]


class WorkerPool:
    """Trials run in workers, so that one that exhausts memory does not end the search."""

    def __init__(
        self,
        chief: Address,
        devices: Sequence[dict],
        checkpoints: Path,
        logs: Path | None,
        data: str = "",
    ) -> None:
        pool = uuid.uuid4().hex[:8]  # two machines may be given one name
        self._variables = [own | chief.variables(f"{pool}-{n}") for n, own in enumerate(devices)]
        self._logs, self._arguments = logs, [str(os.getpid()), str(checkpoints), data]
        self._failed_starts, self.is_over = [0] * len(devices), False
        self._processes = {slot: self._start(slot) for slot in range(len(devices))}

    def close(self) -> None:
        for process in self._processes.values():
            with process:
                process.kill()

    def tend(self, timed_out: Sequence[str] = ()) -> None:
        """Restart workers that died or timed out. A hung one would hold its device for ever."""
        for slot, process in list(self._processes.items()):
            if self._variables[slot][NAME] in timed_out:
                process.kill()
            if (status := process.poll()) is None:
                continue
            said = self._processes.pop(slot).communicate()[0].decode(errors="replace")
            if status == REFUSED:
                raise UserError(said.removeprefix(READY))
            self._failed_starts[slot] = 0 if said == READY else self._failed_starts[slot] + 1
            if self._failed_starts[slot] == 3:
                raise UserError(
                    f"Worker {slot + 1} ended 3 times before it could begin, last with status "
                    f"{status}. If memory is short, lower --workers. See {self._logs or 'above'}."
                )
            if status not in (SEARCH_OVER, RECYCLED):
                _log.warning("Worker %d ended with status %d. Starting another.", slot + 1, status)
            self.is_over |= status == SEARCH_OVER
            self._processes |= {} if status == SEARCH_OVER else {slot: self._start(slot)}

    def _start(self, slot: int) -> subprocess.Popen[bytes]:
        # With -P and this process's path, a folder named `app` here cannot stand in for ours.
        command = [sys.executable, "-P", "-c", _WORKER, *self._arguments]
        environment = os.environ | self._variables[slot] | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment.pop("TF_CONFIG", None)
        path = self._logs and self._logs / f"worker-{slot + 1}.log"
        with path.open("ab") if path else nullcontext() as log:
            return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)
