"""What a worker does: ask the chief for a trial, train it, answer, and ask again."""

import gc
import hashlib
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import grpc
import keras
import keras_tuner as kt
import psutil
from keras_tuner.engine.trial import Trial as Message
from keras_tuner.engine.trial import TrialStatus
from keras_tuner.src.distribute import oracle_client

from app.training import new_model
from app.tuning.hypermodel import ScaleHyperModel
from app.tuning.oracle import EPOCHS, LEASE_SECONDS, NUMBER, RESULT, SEARCH, as_hyperparameters
from app.tuning.records import SearchRecord
from app.workflow import prepare_data
from pipelines.errors import UserError

MOST_GROWTH = 1.15
"""TensorFlow keeps part of every graph it has run. A worker whose memory has grown by this factor
since its first trial makes way for a new process."""
_PATIENCE_SECONDS = 600
_IDLE_SECONDS = 0.5

_log = logging.getLogger(__name__)


def work(checkpoints: Path, data: str | None, on_ready: Callable[[], object]) -> bool:
    """Run trials for the chief in KerasTuner's variables. Returns whether the search is over."""
    oracle_client.TIMEOUT = _PATIENCE_SECONDS  # in place of an hour
    chief = oracle_client.OracleClient(None)
    try:
        search = chief.get_space()[SEARCH]
        hypermodel = _hypermodel(SearchRecord.from_json(search), data)
        on_ready()
        first_memory = 0
        while chief.get_space()[SEARCH] == search:  # another search may have taken the address
            trial = chief.create_trial(chief.tuner_id)
            if trial.status == TrialStatus.STOPPED:
                return True
            if trial.status == TrialStatus.IDLE:
                time.sleep(_IDLE_SECONDS)
                continue
            with _heartbeat(chief, trial):
                answer = run_trial(hypermodel, trial, checkpoints / _digest(search))
            chief.end_trial(answer)
            keras.backend.clear_session()
            gc.collect()
            memory = psutil.Process().memory_info().rss
            if memory > MOST_GROWTH * (first_memory := first_memory or memory):
                break
    except grpc.RpcError as error:
        raise UserError(f"A worker got no answer from the chief: {error.details()}") from error
    return False


def run_trial(hypermodel: ScaleHyperModel, trial: Message, checkpoints: Path) -> Message:
    """Train and score. The answer says if that failed, unless the machine itself is at fault."""
    asked = trial.hyperparameters.values
    recipe = hypermodel.space.recipe_for(asked)
    _log.info("Trial %d: %s", asked[NUMBER], hypermodel.space.settings(asked))
    # Named for the recipe, so that a second attempt or a promotion carries on where it can. On
    # another machine it trains from the start, to the same weights.
    folder = checkpoints / _digest(repr(recipe))
    hp, status = as_hyperparameters(dict(asked)), TrialStatus.FAILED
    result: dict[str, float] | dict[str, str]
    try:
        model = hypermodel.build(hp)
        result = hypermodel.fit(hp, model, epochs=asked[EPOCHS], checkpoint_folder=folder)
        status = TrialStatus.COMPLETED
    except OSError:
        raise
    except (kt.errors.FailedTrialError, UserError) as error:
        result = {"message": str(error).partition(". ")[0].removesuffix(".") + "."}
    except Exception as error:
        _log.exception("The trial failed.")
        result = {"message": f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]}
    _log.info("Trial %d ended: %s", asked[NUMBER], result)
    if asked[EPOCHS] == recipe.schedule.epochs:
        shutil.rmtree(folder, ignore_errors=True)
    answer = as_hyperparameters({RESULT + name: value for name, value in result.items()})
    return Message(answer, trial.trial_id, status)


def _hypermodel(record: SearchRecord, location: str | None) -> ScaleHyperModel:
    plan = record.plan
    data = prepare_data(plan.recipe, replace(plan.data, data=location or plan.data.data))
    if data.source.fingerprint != record.fingerprint:
        raise UserError(
            f"The images or labels in {data.source.location} are not those that the search began "
            "with. Point --data at an unchanged copy."
        )
    # A machine that lacks the backbone must refuse now, or it would fail every trial in seconds.
    new_model(plan.recipe, data)
    _ = data.train, data.validation, data.scaled("validation", plan.protocols[0])
    # The chief keeps to the user's limits, and trial one must train even if it lies outside them.
    return ScaleHyperModel(
        plan.recipe, data, protocol=plan.protocols[0], seed=plan.seed, precision=plan.precision
    )


@contextmanager
def _heartbeat(chief: oracle_client.OracleClient, trial: Message) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(LEASE_SECONDS / 12):
            with suppress(grpc.RpcError):
                chief.update_trial(trial.trial_id, {})

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
