"""`tune`: run the trials, retrain the winner and the baseline, export the winner and report."""

import logging
import os
import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
import tensorflow as tf

from app import planning, training, workflow
from app.cost import Cost
from app.exporting.versions import check_target
from app.recipes import Recipe
from app.runs import ExportSettings, Plan, Run, is_run
from app.runs.folder import RUNS
from app.training.building import decided
from app.training.cluster import read_tf_config
from app.training.devices import choose_execution, find_hardware
from app.tuning.algorithms import ALGORITHMS, RandomSearch
from app.tuning.oracle import SearchOracle
from app.tuning.pool import Address, WorkerPool, assign_devices
from app.tuning.report import leaderboard, write_report
from app.tuning.settings import SearchPlan
from app.tuning.spaces import Space, space_for
from app.tuning.trials import Search, SearchRecord, Trial, winner
from pipelines.records.prepared import PreparedData
from pipelines.sources import Source
from pipelines.views.protocols import PHOTOS
from scaleproof.errors import UserError

_POLL_SECONDS, _SHUTDOWN_SECONDS = 0.2, 3.0
_log = logging.getLogger(__name__)


class Summary(NamedTuple):
    """What the terminal shows at the end."""

    headlines: list[str]
    tables: dict[str, pd.DataFrame]
    paths: dict[str, Path | None]


def tune(
    plan: SearchPlan, out: Path | None, resume: bool, workers: int | None, address: Address
) -> Summary:
    """Take a search from wherever it stands to its report."""
    if read_tf_config(os.environ.get("TF_CONFIG") or "{}")[1] > 1:
        raise UserError("KerasTuner's variables spread a search over machines. Unset TF_CONFIG.")
    if plan.recipe.incremental and plan.search.algorithm == "hyperband":
        raise UserError("Hyperband would judge trials before their columns join. Use another.")
    training.join_cluster()
    # Run every check before anything is written.
    Search.check_out(plan, out, resume)
    source = Search.open_data(plan, out, resume)
    with ExitStack() as held:
        reopened = Search.reopen(plan, source, out, held) if resume else None
        _, asked, source = reopened or (None, plan, source)
        left = _trials_left(*reopened[:2]) if reopened else plan.search.trials
        data, space, algorithm = _set_up(asked, source, out or RUNS, left)
        check_target(asked.export, data.class_names, data.shape[-1])
        if reopened:
            search, record, _ = reopened
        else:
            record = SearchRecord(**planning.settled(plan, data))
            search = Search.create(plan, data.source, out, held)
        search.write_manifest(record)
        held.enter_context(search.resumable())
        oracle = SearchOracle(record, algorithm, search.write_manifest)
        # Serve until the very end, since a remote worker may be starting as the trials end.
        chief = held.enter_context(oracle.serving(address))
        if address != Address():
            _log.info("Workers can join at %s. It asks for no password.", chief)
        _run_trials(
            oracle, space, search.folder, chief, [] if oracle.is_over else _devices(workers)
        )
        if address != Address():  # give remote workers time to learn that the search is over
            time.sleep(_SHUTDOWN_SECONDS)
        return _finish(oracle.record, space, data, search)


def _trials_left(search: Search, record: SearchRecord) -> int:
    over = sum(trial.is_over for trial in record.trials)
    return 0 if search.is_finished() else max(record.search.trials - over, 0)


def _set_up(
    plan: SearchPlan, source: Source, out: Path, trials_left: int
) -> tuple[PreparedData, Space, RandomSearch]:
    """Once the trials are over, each retraining checks its own cost."""
    if PHOTOS in plan.protocols[:1]:
        raise UserError("A search compares classifiers of close-ups. Use --protocol scenes.")
    if source.has_boxes and len(source.class_names) < 2:
        raise UserError(
            f"A search compares classifiers of close-ups, and {source.location} has only one "
            "class. To find its objects, use `scaleproof train`."
        )
    data = planning.prepare_data(_without_scan(plan.recipe), plan.data, source)
    data.rows_to_score("validation", data.protocols(plan.protocols)[0])  # refuses if none suit
    recipe = decided(_without_scan(plan.recipe), data)
    precision = choose_execution(find_hardware(), recipe.hints, plan.precision).precision
    cost = Cost(replace(plan, recipe=recipe, precision=precision), data, trials_left)
    if trials_left:
        cost.before_building()
    model = training.new_model(plan.recipe, data)
    space, kind = space_for(plan.recipe, data.shape, plan.search.narrowing), plan.search.algorithm
    algorithm = ALGORITHMS[kind](space, len(data.class_names), plan.search.trials, plan.seed)
    if trials_left:
        cost.announce(model, out)
    return data, space, algorithm


def _without_scan(recipe: Recipe) -> Recipe:
    """No trial scans or finds objects, and doing so later would replace the model that won."""
    return replace(recipe, scan=recipe.scan and replace(recipe.scan, scan=False, check_scan=False))


def join(chief: Address, data: str | None, workers: int | None) -> None:
    """Lend this machine's devices to a chief elsewhere, until its search is over."""
    _log.info("Working for the chief at %s.", chief)
    with (
        tempfile.TemporaryDirectory(prefix="scaleproof-trials-") as scratch,
        closing(WorkerPool(chief, _devices(workers), Path(scratch), None, data or "")) as pool,
    ):
        while not pool.is_over:
            time.sleep(_POLL_SECONDS)
            pool.tend()


def _devices(workers: int | None) -> list[dict[str, str]]:
    process, gpus = psutil.Process(), len(tf.config.get_visible_devices("GPU"))
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    devices = assign_devices(workers, gpus, cores or 1)
    _log.info("Workers on this machine: %d. GPUs: %d.", len(devices), gpus)
    return devices


def _run_trials(
    oracle: SearchOracle, space: Space, folder: Path, chief: Address, devices: list[dict[str, str]]
) -> None:
    (folder / "logs").mkdir(exist_ok=True)
    with (
        closing(WorkerPool(chief, devices, folder / "checkpoints", folder / "logs")) as pool,
        leaderboard(space, oracle.record, folder / "trials.csv") as show,
    ):
        while not oracle.is_over:
            show(oracle.record)
            time.sleep(_POLL_SECONDS)
            pool.tend(oracle.pass_time(_POLL_SECONDS))
        show(oracle.record)
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)


def _finish(record: SearchRecord, space: Space, data: PreparedData, search: Search) -> Summary:
    """Only now are test records written. Each step can be repeated, and the report ends it."""

    def retrain(trial: Trial, name: str) -> Run:
        recipe, out = space.recipe_for(trial.values), search.folder / name
        epochs = record.search.final_epochs or recipe.schedule.epochs
        recipe = replace(recipe, schedule=replace(recipe.schedule, epochs=epochs))
        recipe = _without_scan(recipe)
        _log.info("Retraining trial %d as %s.", trial.number, out)
        plan = replace(Plan.of(record), recipe=recipe, export=ExportSettings(False), typed=None)
        outcome = workflow.train(plan, out, resume=is_run(out))
        for sentence in outcome.headlines if outcome else ():
            _log.info("%s", sentence)
        return Run(out)

    baseline, best, trials = record.trials[0], winner(record.trials), search.folder / "trials.csv"
    if best is None:
        failures = (trial.message for trial in reversed(record.trials) if trial.message)
        cause = next(failures, "Trial 1 lies outside them, so raise --trials.")
        raise UserError(f"No trial within the search's limits was completed. {cause} See {trials}.")
    runs = {"winner": (run := retrain(best, "best"))}
    run.name = search.name  # or every search's model would be called `best`
    export = workflow.export_once(run, record.export)
    if baseline is not best and baseline.status == "completed":
        try:
            runs = {space.baseline_title: retrain(baseline, "baseline")} | runs
        except (training.DivergedError, training.OutOfMemoryError) as error:
            _log.warning("The winner goes without a comparison. %s", error)
    paths = {"Trials": trials, "Report": search.report_path, "Run": run.folder, "Export": export}
    headlines = [record.border_finding] if record.border_finding else []
    return Summary(headlines, write_report(search, record, space, data, best, runs), paths)
