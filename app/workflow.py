"""The main flow, shared by `train` and `tune`: records, fit, evaluate, export."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from app.baseline_stage import baseline_stage
from app.cost import Cost
from app.evaluation.run_scores import score_run, stored_headlines
from app.evaluation.scoring.classes import spelled_as_data
from app.evaluation.scoring.folds import FoldModel
from app.exporting.exporter import export_run
from app.inheritance import inherited_stage, seen_before
from app.layers.scan.classifier import ScanningClassifier
from app.models import ImageClassifier
from app.models.loading import load_trained
from app.object_stage import can_find_objects, object_stage
from app.planning import prepare_data, prepared, settle
from app.reader_stage import held_classes, linear_readers
from app.runs import ExportSettings, Manifest, Plan, Run, warm_start
from app.runs.folder import RUNS
from app.scan_stage import check_scan, scan_stage
from app.training import DivergedError, OutOfMemoryError, fit, new_model
from app.training.calibration import calibrate
from app.training.checkpoints import stored_checkpoint
from app.training.cluster import Cluster, join_cluster
from app.training.events import write_events
from app.training.loop import EpochTrainer, new_trainer
from app.training.scan.decision import with_context
from app.training.trainer import checked_batch_size
from app.training.transfer import transferred
from app.unknown_stage import unknown_stage
from pipelines.atomic import atomic_file
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import reading_records
from pipelines.sources import open_source
from scaleproof.errors import UserError
from scaleproof.inference.exports import find_export

__all__ = ["Outcome", "Plan", "export_once", "prepare_data", "train"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    run: Run
    export: Path | None
    headlines: list[str]


@reading_records()
def train(
    plan: Plan,
    out: Path | None = None,
    *,
    resume: bool = False,
    tensorboard: bool = False,
    allow_no_key: bool = False,
) -> Outcome | None:
    """Take a run from wherever it stands to its export. Only a cluster's chief gets the outcome.

    Nothing is written to `out` until the data, the network and the export's name have proved good.
    With `resume`, a run that had not begun when it was killed begins now. Once a run has had
    `tensorboard`, every resume continues its curves.
    """
    cluster = join_cluster(allow_no_key=allow_no_key)
    with cluster.watching_peers(), ExitStack() as held:
        if not cluster.is_chief:
            _follow(plan, cluster)
            return None
        with cluster.together():
            run, manifest, data = settle(plan, out, resume, held)
            finished = run is not None and run.is_finished()
            first = None if finished else warm_start.first_model(manifest, run)
        cluster.from_chief(b"" if finished else manifest.to_json().encode())
        if run is not None and finished:
            _log.info("%s has already finished training.", run.folder)
            if tensorboard and (curves := run.curves_folder(create=True)):
                write_events(run.history().to_dict("records"), curves)
            return Outcome(run, export_once(run, manifest.export), stored_headlines(run))

        if first:
            cluster.from_chief(first.read_bytes())
        with cluster.together():
            (cost := Cost(manifest, data)).before_building()
            model = _checked_model(manifest, data, cluster, first)
            cost.announce(model, run.folder if run else out or RUNS)
        with cluster.together():
            inherited = inherited_stage(manifest, run)
            run = run or _begin(manifest, data, out, held)
            if first:
                warm_start.keep_first_model(first, run)
            if inherited:
                inherited.save(run.checkpoint_folder)
            run.curves_folder(create=tensorboard)
        with run.resumable(), _abandoned_if_hopeless(run):
            alone = cluster.workers == 1
            scan, is_needed = scan_stage(model, data, run, first) if alone else (None, True)
            is_needed &= not data.only_photos
            trainer = _fit(model, manifest, data, run) if is_needed else None
            # NumPy's and SciPy's thread pools would spin against each other on these small fits.
            with cluster.together(), threadpool_limits(1, "blas"):
                baseline_stage(model, trainer, data, run)
                readers = trainer and linear_readers(model, trainer, manifest, data, first)
                if is_needed:
                    model = readers.blended() if readers else model
                    calibrate(model, data)
                    model = unknown_stage(model, data, run, first)
                if scan:
                    model = with_context(scan, model, data) if is_needed else scan
                if alone and can_find_objects(run.manifest(), data):
                    model = object_stage(model, data, run)
                folds = readers.fold_model if readers and manifest.data.lacks_test else None
                return _finish(run, run.manifest(), model, data, folds)


def _follow(plan: Plan, cluster: Cluster) -> None:
    """Train beside the chief, on its settings and this machine's copy of the data."""
    cluster.wait()
    if not (sent := cluster.from_chief(b"")):
        return
    manifest = Manifest.from_json(sent.decode())
    sent = cluster.from_chief(b"") if manifest.start_from else b""
    with cluster.together(), tempfile.TemporaryDirectory() as scratch:
        (first := Path(scratch, "first.keras")).write_bytes(sent)
        settings = manifest.data.at(plan.data.data or manifest.data.data, plan.data.image_root)
        source = open_source(settings)
        manifest.check_same_data(source)
        data = prepared(source, manifest.recipe, settings, manifest.input_shape)
        model = _checked_model(manifest, data, cluster, first if sent else None)
    cluster.wait()
    _fit(model, manifest, data, None)
    cluster.wait()


def _checked_model(
    manifest: Manifest, data: PreparedData, cluster: Cluster, first: Path | None
) -> ImageClassifier:
    """Build what could still be refused: the splits, the batch and the network."""
    if not data.only_photos:
        _ = data.train, data.cross_validates or data.validation
        _ = [data.rows("test", name) for name in manifest.protocols]
        checked_batch_size(manifest.recipe, data, cluster)
    check_scan(manifest, cluster.workers, is_all=data.only_photos)
    scan, earlier = manifest.recipe.scan, load_trained(first) if first else None
    if isinstance(earlier, ScanningClassifier):
        if not (earlier.context or (scan and scan.scan)):
            raise UserError(
                f"{manifest.start_from} only scans, so go on with its own --recipe and --scan."
            )
        earlier = earlier.context
    if earlier and earlier.detection and data.finds_objects:
        _log.warning(
            "The search for objects is trained anew, on this data alone. To keep what %s finds, "
            "include its photos.",
            manifest.start_from,
        )
    # A detector of one class may have no reader of close-ups.
    if not (earlier and manifest.start_from) or (earlier.detection and not earlier.reader.weights):
        return new_model(manifest.recipe, data, manifest.seed)
    known = spelled_as_data(manifest.start_from.class_names, data.class_names)
    model = transferred(earlier, known, manifest.recipe, data, manifest.seed)
    if model is None:
        raise warm_start.mismatch_error(manifest)
    return model


def _begin(manifest: Manifest, data: PreparedData, out: Path | None, held: ExitStack) -> Run:
    earlier, own = seen_before(manifest, data), dict(data.seen())
    if manifest.data.lacks_test:
        manifest = replace(manifest, seen_before=tuple(sorted(earlier.keys() & own.keys())))
    run = Run.create(manifest, data.source, out, held)
    run.begin(manifest, earlier | own)
    return run


@contextmanager
def _abandoned_if_hopeless(run: Run) -> Iterator[None]:
    try:
        yield
    except (DivergedError, OutOfMemoryError):
        if not stored_checkpoint(run.checkpoint_folder):  # so free the name for a new try
            shutil.rmtree(run.checkpoint_folder, ignore_errors=True)
            with suppress(OSError):
                (run.curves_folder() or run.checkpoint_folder).rmdir()
            run.abandon()
        raise


def _fit(
    model: ImageClassifier, manifest: Manifest, data: PreparedData, run: Run | None
) -> EpochTrainer:
    task = model, manifest.recipe, data, manifest.seed, manifest.precision
    trainer = new_trainer(*task, held_classes(manifest))
    fit(
        model,
        manifest.recipe,
        data,
        seed=manifest.seed,
        precision=manifest.precision,
        checkpoint_folder=run.checkpoint_folder if run else None,
        history_path=run.history_path if run else None,
        tensorboard_folder=run.curves_folder() if run else None,
        trainer=trainer,
    )
    return trainer


def _finish(
    run: Run,
    manifest: Manifest,
    model: ImageClassifier,
    data: PreparedData,
    fold_model: FoldModel | None = None,
) -> Outcome:
    """Each step can be repeated after a kill; the checkpoint goes last, and marks the end."""
    with atomic_file(run.model_path) as scratch:
        model.save(scratch)
        run.stamp(scratch)
    results = score_run(run, model, data, manifest.protocols, fold_model)
    export = export_once(run, manifest.export)
    run.finish()
    return Outcome(run, export, results.headlines)


def export_once(run: Run, settings: ExportSettings) -> Path | None:
    """Export if that is asked for, and only once however often the run is resumed."""
    if not settings.export:
        return None
    if published := run.export_path() or find_export(run, settings.export_to):
        run.record_export(published)  # a kill may have come between publishing and recording
        _log.info("The run has been exported already. `scaleproof export` writes another copy.")
        return published
    return export_run(
        run,
        name=settings.name,
        export_to=settings.export_to,
        allow_changed_classes=settings.allow_changed_classes,
    )
