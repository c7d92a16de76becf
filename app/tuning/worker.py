"""What a worker does: ask the chief for a trial, train it, answer, and ask again."""

import gc
import logging
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import grpc
import keras
import keras_tuner as kt
import psutil
from keras_tuner.src.distribute import oracle_client

from app.training import new_model
from app.tuning.hypermodel import ScaleHyperModel
from app.tuning.oracle import EPOCHS, LEASE_SECONDS, NUMBER, SEARCH, Message, as_hyperparameters
from app.tuning.trials import SearchRecord, Values
from app.workflow import prepare_data
from pipelines.records.cache import cache_key
from scaleproof.errors import UserError

_log = logging.getLogger(__name__)


def work(checkpoints: Path, location: str, on_ready: Callable[[], object]) -> bool:
    """Run trials for the chief in KerasTuner's variables. Returns whether the search is over."""
    oracle_client.TIMEOUT = 600  # in place of an hour
    chief, first_memory = oracle_client.OracleClient(None), 0
    try:
        search = chief.get_space()[SEARCH]
        hypermodel = _hypermodel(SearchRecord.from_json(search), location)
        on_ready()
        while chief.get_space()[SEARCH] == search:  # another search may have taken the address
            trial, ended = chief.create_trial(chief.tuner_id), threading.Event()
            if trial.status == "STOPPED":
                return True
            if trial.status == "IDLE":
                time.sleep(0.5)
                continue
            threading.Thread(target=_heartbeat, args=(chief, trial, ended), daemon=True).start()
            folder = checkpoints / cache_key(search)
            result = run_trial(hypermodel, trial.hyperparameters.values, folder)
            chief.end_trial(Message(as_hyperparameters(result), trial.trial_id, "COMPLETED"))
            ended.set()
            keras.backend.clear_session()
            gc.collect()
            # TensorFlow keeps part of every graph that it has run, so restart as memory grows.
            memory = psutil.Process().memory_info().rss
            if memory > 1.15 * (first_memory := first_memory or memory):
                break
    except grpc.RpcError as error:
        raise UserError(f"A worker got no answer from the chief: {error.details()}") from error
    return False


def run_trial(hypermodel: ScaleHyperModel, asked: Values, checkpoints: Path) -> Values:
    """The score and the seconds, or a failure's message. An `OSError` ends the worker."""
    recipe, hp = hypermodel.space.recipe_for(asked), as_hyperparameters(dict(asked))
    _log.info("Trial %d: %s", asked[NUMBER], hypermodel.space.settings(asked))
    # Named for the recipe, so that a second attempt or a promotion carries on where it can. On
    # another machine it trains from the start, to the same weights.
    folder = checkpoints / cache_key(repr(recipe))
    result: Values
    try:
        model = hypermodel.build(hp)
        result = hypermodel.fit(hp, model, epochs=asked[EPOCHS], checkpoint_folder=folder)
    except OSError:
        raise
    except (kt.errors.FailedTrialError, UserError) as error:
        result = {"message": str(error).partition(". ")[0].removesuffix(".") + "."}
    except Exception as error:
        _log.exception("The trial failed.")
        result = {"message": f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]}
    if asked[EPOCHS] == recipe.schedule.epochs:
        shutil.rmtree(folder, ignore_errors=True)
    return result


def _hypermodel(plan: SearchRecord, location: str) -> ScaleHyperModel:
    data = prepare_data(plan.recipe, replace(plan.data, data=location or plan.data.data))
    plan.check_same_data(data.source, "search")
    # A machine that lacks the backbone must refuse now, or it would fail every trial in seconds.
    new_model(plan.recipe, data)
    # Without the user's limits: the chief applies them, and trial one trains even outside them.
    return ScaleHyperModel(
        plan.recipe, data, protocol=plan.protocols[0], seed=plan.seed, precision=plan.precision
    )


def _heartbeat(chief: oracle_client.OracleClient, trial: Message, ended: threading.Event) -> None:
    while not ended.wait(LEASE_SECONDS / 12):
        with suppress(grpc.RpcError):
            chief.update_trial(trial.trial_id, {})
