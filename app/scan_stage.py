"""The stage of a run that decides on a scan, and trains it. It is stored once it has ended."""

import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from app.evaluation.scoring.classes import spelled_as_data
from app.layers.scan.classifier import ScanningClassifier
from app.models import ImageClassifier
from app.models.loading import load_trained
from app.runs import Manifest, Run
from app.training.devices import choose_execution, find_hardware
from app.training.errors import out_of_memory_explained
from app.training.loop import write_history
from app.training.scan.decision import Decision, ScanTrial, loaded_backbone
from pipelines.atomic import atomic_file
from pipelines.records.prepared import PreparedData
from scaleproof.errors import UserError

_log = logging.getLogger(__name__)


def check_scan(manifest: Manifest, workers: int, is_all: bool = False) -> None:
    """Refuse a scan that the user has asked for and cannot have, before a run is written.

    If it `is_all` that the run would train, the run cannot go on without it either.
    """
    settings, typed = manifest.recipe.scan, manifest.typed or ()
    if not (settings and settings.scan) or manifest.scan_finding:
        return
    if workers > 1 and (is_all or not settings.check_scan):
        raise UserError("--scan trains on one machine. Unset TF_CONFIG, or give --no-scan.")
    if is_all or "scan_backbone" in typed or ("scan" in typed and not manifest.start_from):
        loaded_backbone(settings.scan_backbone, np.zeros((1, 16, 16, 3), "float32"))


def scan_stage(
    model: ImageClassifier, data: PreparedData, run: Run, first: Path | None
) -> tuple[ScanningClassifier | None, bool]:
    """The trained scan, if one pays, and whether `model`, which sees the whole photo, is needed.

    `first` is the model that the run starts from. The run's manifest gets the outcome.
    """
    manifest, folder = run.manifest(), run.checkpoint_folder / "scan"
    settings = manifest.recipe.scan
    if not (settings and settings.scan) or data.source.has_boxes:
        return None, True
    stored = {pools: folder / f"{name}.keras" for pools, name in enumerate(("alone", "pooled"))}
    if manifest.scan_finding:  # decided before the run was stopped
        pools = not stored[False].is_file()
        scan = load_trained(stored[pools]) if stored[pools].is_file() else None
        return scan if isinstance(scan, ScanningClassifier) else None, pools

    began = time.perf_counter()
    execution = choose_execution(find_hardware(), manifest.recipe.hints, manifest.precision)
    trial = ScanTrial(model, manifest.recipe, data, execution, manifest.seed, folder)
    if "mirror" in (manifest.typed or ()):
        trial.mirror = manifest.recipe.augmentation.mirror
    trial.new_backbone = "scan_backbone" in (manifest.typed or ())
    if first and manifest.start_from and isinstance(old := load_trained(first), ScanningClassifier):
        trial.earlier = old, [*spelled_as_data(manifest.start_from.class_names, data.class_names)]
    with out_of_memory_explained():
        decision = trial.decide()
    if decision.finding:
        _log.info("%s", decision.finding)
    if trained := decision.trained:
        history = trained.history  # its first epoch pays for all that came before
        others = time.perf_counter() - began - sum(row["seconds"] for row in history)
        history[0]["seconds"] += max(others, 0)
        path = run.scan_history_path if decision.with_first_look else run.history_path
        curves = None if decision.with_first_look else run.curves_folder()
        write_history(history, path, curves)
        with atomic_file(stored[decision.with_first_look]) as scratch:
            trained.model.save(scratch)
    run.write_manifest(_with_outcome(manifest, decision))
    return trained.model if trained else None, decision.with_first_look


def _with_outcome(manifest: Manifest, decision: Decision) -> Manifest:
    manifest = replace(manifest, scan_finding=decision.finding)
    if not decision.trained:
        return manifest
    model = decision.trained.model
    label, has_backbone = (
        model.pooling.without_object,
        decision.with_first_look or model.head.pooling,
    )
    # The usual protocol enlarges a photo by cropping it, which would cut off a small object.
    is_usual = manifest.protocols == ("seven-scales",) and "protocol" not in (manifest.typed or ())
    return replace(
        manifest,
        protocols=("resolutions",) if is_usual else manifest.protocols,
        class_without_object=None if label is None else manifest.class_names[label],
        pretrained_parts=("backbone", "scan_backbone") if has_backbone else ("scan_backbone",),
    )
