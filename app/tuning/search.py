"""`tune`: run the trials, retrain the winner and the baseline, export the winner and report."""

import logging
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import tensorflow as tf

from app import workflow
from app.evaluation.tables import write_csv
from app.plans import Plan
from app.runs import ExportSettings, Run, is_run, new_folder
from app.serving.exporter import check_export_target
from app.training import new_model
from app.training.cluster import join_cluster, read_tf_config
from app.training.devices import choose_execution, find_hardware
from app.tuning.addresses import Address
from app.tuning.algorithms import algorithm_for
from app.tuning.chief import run_trials, serving
from app.tuning.crew import POLL_SECONDS, Crew, assign_devices
from app.tuning.final import Outcome, conclude
from app.tuning.leaderboard import trials_table
from app.tuning.oracle import SearchOracle
from app.tuning.records import SearchFolder, SearchRecord, find_resumable
from app.tuning.report import write_report
from app.tuning.sampler import Sampler
from app.tuning.settings import SearchSettings
from app.tuning.spaces import Space, space_for
from pipelines.errors import UserError
from pipelines.prepared import PreparedData
from pipelines.sources import Source
from pipelines.wording import counted

_FAREWELL_SECONDS = 3.0
_log = logging.getLogger(__name__)


def tune(
    plan: Plan,
    settings: SearchSettings,
    out: Path | None = None,
    *,
    resume: bool = False,
    workers: int | None = None,
    address: Address | None = None,
) -> Outcome:
    """Take a search from wherever it stands to its report, as its chief.

    Nothing is written to `out` until the data, the space and the export's name have proved good.
    """
    if read_tf_config(os.environ.get("TF_CONFIG") or "{}")[1] > 1:
        raise UserError(
            "A search spreads over machines by KerasTuner's variables. Unset TF_CONFIG."
        )
    if plan.recipe.incremental and settings.algorithm == "hyperband":
        raise UserError(
            f"Hyperband would judge trials of {plan.recipe.name} before their columns have joined. "
            "Use --algorithm bayesian or random."
        )
    join_cluster()
    if out is not None:
        _check_out(
            SearchFolder(out), resume, is_bare=(plan, settings) == (Plan(), SearchSettings())
        )
    data = workflow.prepare_data(plan.recipe, plan.data)
    preferred = workflow.RUNS / f"{data.source.name}-{plan.recipe.name}-search"
    folder = SearchFolder(out) if out else None
    if resume and folder is None:
        folder = find_resumable(plan, settings, preferred)
    sampler = _checked_sampler(plan, settings, data)

    with ExitStack() as held:
        folder = folder or SearchFolder(new_folder(preferred))
        folder.path.mkdir(parents=True, exist_ok=True)
        held.enter_context(Run(folder.path).locked())
        record = _settled(plan, settings, data.source, folder, resume)
        folder.write(record)
        held.enter_context(_resumable(folder))
        _log.info("Search folder: %s", folder.path)

        algorithm = algorithm_for(settings, sampler, plan.seed)
        oracle = SearchOracle(record, algorithm, folder.write)
        # It answers to the very end, since a worker elsewhere may be starting as the trials end.
        address = address or Address()
        chief = held.enter_context(serving(oracle, address))
        if not oracle.is_over:
            _announce(oracle.record, sampler)
            run_trials(oracle, sampler.space, folder, chief, _devices(workers))
            if address != Address():  # with no winner to retrain, the end would come at once
                time.sleep(_FAREWELL_SECONDS)
        return _finish(oracle.record, sampler.space, data, folder)


def join(chief: Address, data: str | None = None, workers: int | None = None) -> None:
    """Lend this machine's devices to a chief elsewhere, until its search is over."""
    _log.info("Working for the chief at %s.", chief)
    with (
        tempfile.TemporaryDirectory(prefix="scaleproof-trials-") as checkpoints,
        Crew(chief, _devices(workers), checkpoints=Path(checkpoints), data=data) as crew,
    ):
        while not crew.heard_the_end:
            time.sleep(POLL_SECONDS)
            crew.replace_the_dead()
    _log.info("The search is over.")


def _check_out(folder: SearchFolder, resume: bool, is_bare: bool) -> None:
    if folder.holds_search():
        if not resume:
            raise UserError(
                f"{folder.path} already holds a search. "
                "Add --resume to go on with it, or choose another --out."
            )
        return
    if is_run(folder.path):
        raise UserError(f"{folder.path} holds a run of `train`. Choose another --out.")
    Run(folder.path).check_vacant()
    if resume and is_bare:
        raise UserError(
            f"{folder.path} holds no search to resume. If it was stopped before it began, "
            "repeat the original command."
        )


def _checked_sampler(plan: Plan, settings: SearchSettings, data: PreparedData) -> Sampler:
    """Build what could still be refused, and the records that the workers will share."""
    if (target := plan.export).export:
        check_export_target(target.name, target.export_to, data.class_names, data.shape[-1])
    new_model(plan.recipe, data)
    sampler = Sampler(space_for(plan.recipe, data.shape, settings.narrowing), len(data.class_names))
    sampler.check_not_empty()
    _ = data.validation, data.scaled("validation", plan.protocols[0])
    return sampler


def _settled(
    plan: Plan, settings: SearchSettings, source: Source, folder: SearchFolder, resume: bool
) -> SearchRecord:
    """The stored record or a new one, with paths that hold in any working directory."""
    _check_out(folder, resume, is_bare=False)  # another process may have been quicker
    data = replace(plan.data, data=source.location)
    if not folder.holds_search():
        if resume:
            _log.info("Found no search to resume, so this one starts from the beginning.")
        precision = choose_execution(find_hardware(), plan.recipe.hints, plan.precision).precision
        plan = replace(plan, data=data, export=plan.export.absolute(), precision=precision)
        return SearchRecord(plan, settings, source.fingerprint)
    folder.check_resumable(plan, settings)
    record = folder.read()
    if record.fingerprint != source.fingerprint:
        raise UserError(
            f"The images or labels in {source.location or source.name} are not those that the "
            "search began with. Point --data at an unchanged copy, or start a new search."
        )
    export = record.plan.export if plan.export == ExportSettings() else plan.export.absolute()
    return replace(record, plan=replace(record.plan, data=data, export=export))


def _announce(record: SearchRecord, sampler: Sampler) -> None:
    space, settings = sampler.space, record.settings
    names = ", ".join(name.replace("_", " ") for name in space.settings(space.baseline))
    _log.info("Searching %s of %s (%s).", names, space.recipe.name, settings.algorithm)
    if ended := sum(trial.is_over for trial in record.trials):
        _log.info("Resuming after %s of %d.", counted(ended, "trial"), settings.trials)
    if not (space.baseline in space and sampler.is_affordable(space.baseline)):
        _log.info(
            "Trial 1 is %s. It lies outside your limits, so it is compared with but cannot win.",
            space.baseline_title(),
        )


def _devices(workers: int | None) -> list[dict[str, str]]:
    process, gpus = psutil.Process(), len(tf.config.get_visible_devices("GPU"))
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    devices = assign_devices(workers, gpus, cores or 1, os.environ)
    where = f"{gpus} x " * (gpus > 1) + find_hardware().name
    _log.info("Device: %s; %s.", where, counted(len(devices), "worker"))
    return devices


def _finish(
    record: SearchRecord, space: Space, data: PreparedData, folder: SearchFolder
) -> Outcome:
    """Each step can be repeated after a kill; the report goes last, and marks the end."""
    write_csv(trials_table(space, record.trials), folder.trials_path)
    shutil.rmtree(folder.checkpoints, ignore_errors=True)
    if len(record.trials) < record.settings.trials:
        _log.info("Nothing is left to try after %s.", counted(len(record.trials), "trial"))
    outcome = conclude(record, space, folder)
    write_report(outcome, data)
    return outcome


@contextmanager
def _resumable(folder: SearchFolder) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        # In place of `train`'s own advice, which would finish only one run.
        interrupt.__notes__ = [
            f"To go on: scaleproof tune --out {shlex.quote(str(folder.path))} --resume"
        ]
        raise
