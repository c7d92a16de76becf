"""The chief's oracle: it lends trials to workers, takes them back, and stores every change."""

import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras_tuner as kt
from keras_tuner.engine.trial import Trial as Message
from keras_tuner.engine.trial import TrialStatus

from app.tuning.algorithms import RandomSearch
from app.tuning.hypermodel import OBJECTIVE
from app.tuning.records import SearchRecord
from app.tuning.trials import Trial

LEASE_SECONDS = 60.0
"""A worker that is silent for this long is taken for dead."""
MOST_WORKERS_LOST = 3
"""A trial that has cost this many workers is taken for the cause."""

# KerasTuner's messages have no fields for these, so they travel among the hyperparameters.
SEARCH, EPOCHS, NUMBER, RESULT = "scaleproof/search", "tuner/epochs", "scaleproof/trial", "result/"


@dataclass
class _Lease:
    number: int
    worker: str
    silent_seconds: float = 0.0


class SearchOracle(kt.Oracle):
    """Answers KerasTuner's calls from a `SearchRecord`, which `store` keeps before any is answered.

    A trial's id in those calls is that of its lease, so a word from a worker that was given up,
    or that worked for an earlier chief, changes nothing.
    """

    def __init__(
        self, record: SearchRecord, algorithm: RandomSearch, store: Callable[[SearchRecord], None]
    ) -> None:
        super().__init__(OBJECTIVE)
        interrupted = [t if t.is_over else replace(t, status="waiting") for t in record.trials]
        self.record = replace(record, trials=tuple(interrupted))
        self._algorithm, self._store = algorithm, store
        self._leases: dict[str, _Lease] = {}
        self._lock = threading.Lock()
        self._proposal: tuple[SearchRecord | None, Trial | None] = (None, None)

    @property
    def is_over(self) -> bool:
        with self._lock:
            return not self._leases and self._upcoming() is None

    def get_space(self) -> kt.HyperParameters:
        """The search's settings, from which a worker makes the same `ScaleHyperModel`."""
        return as_hyperparameters({SEARCH: replace(self.record, trials=()).to_json()})

    def create_trial(self, tuner_id: str) -> Message:
        with self._lock:
            # A worker that asks again without having answered is one that was started again.
            self._take_back(lambda lease: lease.worker == tuner_id)
            if (trial := self._upcoming()) is None:
                status = TrialStatus.IDLE if self._leases else TrialStatus.STOPPED
                return Message(kt.HyperParameters(), "", status)
            self._put(replace(trial, status="running"))
            lease = uuid.uuid4().hex
            self._leases[lease] = _Lease(trial.number, tuner_id)
            asked = trial.values | {EPOCHS: trial.epochs, NUMBER: trial.number}
            return Message(as_hyperparameters(asked), lease)

    def update_trial(self, trial_id: str, metrics: object, step: int = 0) -> Message:
        """A heartbeat."""
        with self._lock:
            if lease := self._leases.get(trial_id):
                lease.silent_seconds = 0
        return Message(kt.HyperParameters(), trial_id)

    def end_trial(self, trial: Message) -> None:
        result = {
            name: trial.hyperparameters.values.get(RESULT + name, default)
            for name, default in (("score", None), ("seconds", None), ("message", ""))
        }
        with self._lock:
            if lease := self._leases.get(trial.trial_id):
                ended = replace(self.record.trials[lease.number - 1], **result)
                is_completed = trial.status == TrialStatus.COMPLETED
                self._put(replace(ended, status="completed" if is_completed else "failed"))
                del self._leases[trial.trial_id]

    def pass_time(self, seconds: float) -> list[str]:
        """Age the leases, and name the workers that are given up.

        Time is told, not read, so that a suspended chief blames no worker.
        """
        with self._lock:
            for lease in self._leases.values():
                lease.silent_seconds += seconds
            return self._take_back(lambda lease: lease.silent_seconds > LEASE_SECONDS)

    def _upcoming(self) -> Trial | None:
        """The trial to lend next. It is worked out once, however often idle workers ask."""
        if self._proposal[0] is not self.record:
            trials = self.record.trials
            waiting = (trial for trial in trials if trial.status == "waiting")
            self._proposal = (self.record, next(waiting, None) or self._algorithm.propose(trials))
        return self._proposal[1]

    def _take_back(self, is_lost: Callable[[_Lease], bool]) -> list[str]:
        lost = {key: lease.worker for key, lease in self._leases.items() if is_lost(lease)}
        for key in lost:
            trial = self.record.trials[self._leases[key].number - 1]
            trial = replace(trial, status="waiting", workers_lost=trial.workers_lost + 1)
            if trial.workers_lost >= MOST_WORKERS_LOST:
                cause = f"Its worker died {trial.workers_lost} times, as when memory runs out."
                trial = replace(trial, status="failed", message=cause)
            self._put(trial)
            del self._leases[key]
        return list(lost.values())

    def _put(self, trial: Trial) -> None:
        trials = self.record.trials
        record = replace(
            self.record, trials=(*trials[: trial.number - 1], trial, *trials[trial.number :])
        )
        self._store(record)
        self.record = record


def as_hyperparameters(values: dict[str, Any]) -> kt.HyperParameters:
    hyperparameters = kt.HyperParameters()
    hyperparameters.values = values
    return hyperparameters
