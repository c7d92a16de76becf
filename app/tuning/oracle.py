"""The chief's oracle: it leases trials to workers, requeues lost ones, and stores every change."""

import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import grpc
import keras_tuner as kt
from keras_tuner.engine.trial import Trial as Message
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer

from app.tuning.algorithms import RandomSearch
from app.tuning.hypermodel import OBJECTIVE
from app.tuning.pool import HOST, PORT, Address
from app.tuning.trials import SearchRecord, Trial, Values
from scaleproof.errors import UserError

LEASE_SECONDS = 60.0
"""A worker that is silent for this long is taken for dead."""
# KerasTuner's messages have no fields for these, so they travel among the hyperparameters.
SEARCH, EPOCHS, NUMBER = "scaleproof/search", "tuner/epochs", "scaleproof/trial"


@dataclass
class _Lease:
    number: int
    worker: str
    silent_seconds: float = 0.0


class SearchOracle(kt.Oracle):
    """Answers KerasTuner's calls from a `SearchRecord`, which `store` keeps before any is answered.

    A trial's id in those calls is that of its lease, so a message from a worker that timed out,
    or that worked for an earlier chief, is ignored.
    """

    def __init__(self, record: SearchRecord, algorithm: RandomSearch, store: Callable) -> None:
        super().__init__(OBJECTIVE)
        interrupted = [t if t.is_over else replace(t, status="waiting") for t in record.trials]
        self.record = replace(record, trials=tuple(interrupted))
        self._algorithm, self._store, self._lock = algorithm, store, threading.Lock()
        self._leases: dict[str, _Lease] = {}
        self._proposal: tuple[SearchRecord | None, Trial | None] = (None, None)

    @property
    def is_over(self) -> bool:
        with self._lock:
            return not self._leases and self._upcoming() is None

    @contextmanager
    def serving(self, address: Address) -> Iterator[Address]:
        """KerasTuner's `start_server` picks no free port, and never returns if a worker dies."""
        # By default gRPC would share the port with another search, and so its workers.
        server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
        protos.get_service_grpc().add_OracleServicer_to_server(OracleServicer(self), server)
        try:
            bound = replace(address, port=server.add_insecure_port(str(address)))
        except RuntimeError:
            raise UserError(f"Cannot listen on {address}. Check {HOST} and {PORT}.") from None
        server.start()
        try:
            yield bound
        finally:
            server.stop(grace=1).wait()

    def get_space(self) -> kt.HyperParameters:
        """The search's settings, from which a worker makes the same `ScaleHyperModel`."""
        return as_hyperparameters({SEARCH: replace(self.record, trials=()).to_json()})

    def create_trial(self, tuner_id: str) -> Message:
        with self._lock:
            # A worker that asks again without having answered has been restarted.
            self._requeue(lambda lease: lease.worker == tuner_id)
            if (trial := self._upcoming()) is None:
                return Message(kt.HyperParameters(), "", "IDLE" if self._leases else "STOPPED")
            self._put(replace(trial, status="running"))
            self._leases[lease := uuid.uuid4().hex] = _Lease(trial.number, tuner_id)
            asked = trial.values | {EPOCHS: trial.epochs, NUMBER: trial.number}
            return Message(as_hyperparameters(asked), lease)

    def update_trial(self, trial_id: str, metrics: object, step: int = 0) -> Message:
        """A heartbeat."""
        if lease := self._leases.get(trial_id):
            lease.silent_seconds = 0
        return Message(kt.HyperParameters(), trial_id)

    def end_trial(self, trial: Message) -> None:
        """The message's values are a `score` and `seconds`, or else a failure's `message`."""
        result = trial.hyperparameters.values
        with self._lock:
            if lease := self._leases.get(trial.trial_id):
                ended = replace(self.record.trials[lease.number - 1], **result)
                self._put(replace(ended, status="completed" if "score" in result else "failed"))
                del self._leases[trial.trial_id]

    def pass_time(self, seconds: float) -> list[str]:
        """The workers that timed out. No clock is read, so a suspended chief expires no lease."""
        with self._lock:
            for lease in self._leases.values():
                lease.silent_seconds += seconds
            return self._requeue(lambda lease: lease.silent_seconds > LEASE_SECONDS)

    def _upcoming(self) -> Trial | None:
        """The trial to lease next. It is computed once, however often idle workers ask."""
        if self._proposal[0] is not self.record:
            waiting = next((each for each in self.record.trials if each.status == "waiting"), None)
            self._proposal = (self.record, waiting or self._algorithm.propose(self.record.trials))
        return self._proposal[1]

    def _requeue(self, is_lost: Callable[[_Lease], bool]) -> list[str]:
        lost = {key: lease.worker for key, lease in self._leases.items() if is_lost(lease)}
        for key in lost:
            trial = self.record.trials[self._leases.pop(key).number - 1]
            trial = replace(trial, status="waiting", workers_lost=trial.workers_lost + 1)
            cause = "Its worker died 3 times, as when memory runs out."
            failed = replace(trial, status="failed", message=cause)
            self._put(failed if trial.workers_lost >= 3 else trial)
        return list(lost.values())

    def _put(self, trial: Trial) -> None:
        before, after = self.record.trials[: trial.number - 1], self.record.trials[trial.number :]
        self._store(record := replace(self.record, trials=(*before, trial, *after)))
        self.record = record


def as_hyperparameters(values: Values) -> kt.HyperParameters:
    return kt.HyperParameters.from_config({"space": [], "values": values})
