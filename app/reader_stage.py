"""What a run decides and fits for its linear readers: the splits, and the blend with the head."""

from pathlib import Path

import numpy as np

from app.evaluation.scoring.classes import spelled_as_data
from app.models import ImageClassifier
from app.models.loading import load_trained
from app.recipes.networks import has_linear_readers
from app.runs import Manifest, Plan, warm_start
from app.training.linear_readers import Earlier, LinearReaders
from app.training.loop import EpochTrainer
from app.training.scan.decision import could_scan
from app.training.trainer import Trainer
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings, Undrawn
from pipelines.sources import Source
from pipelines.splits.assignment import Splits
from pipelines.splits.folds import too_small_to_draw


def undrawn_splits(plan: Plan, source: Source) -> tuple[Undrawn, ...]:
    """The splits for which cross-validation stands in. Asking for one by its flag draws it."""
    data, start, undrawn = plan.data, plan.start_from, plan.data.undrawn
    changed = (name for name, usual in vars(DataSettings()).items() if getattr(data, name) != usual)
    asked = {*(plan.typed or ()), *changed}
    can = has_linear_readers(plan.recipe.network) and data.rules.cross_validation
    if not can or source.has_boxes or "validation_fraction" in asked or _may_scan(plan, source):
        return ()
    if start:
        undrawn = warm_start.splits_left_undrawn(start, source.fingerprint)
    if undrawn is None:
        undrawn = too_small_to_draw(Splits(source, data).examples)
    return tuple(split for split in undrawn if f"{split}_fraction" not in asked)


def _may_scan(plan: Plan, source: Source) -> bool:
    """A scan needs validation photos."""
    if not ((settings := plan.recipe.scan) and settings.scan):
        return False
    goes_on = plan.start_from and warm_start.scans(plan.start_from)
    return bool(goes_on or not settings.check_scan or could_scan(source.examples))


def held_classes(manifest: Manifest) -> np.ndarray | None:
    """Which classes keep an earlier run's logits, if any do."""
    if not (manifest.start_from and manifest.start_from.keeps_head):
        return None
    names = manifest.class_names
    return np.isin(names, spelled_as_data(manifest.start_from.class_names, names))


def linear_readers(
    model: ImageClassifier,
    trainer: EpochTrainer,
    manifest: Manifest,
    data: PreparedData,
    first: Path | None,
) -> LinearReaders | None:
    """Those of a model that `trainer` has trained, if it gets any. It began as `first`."""
    if data.source.has_boxes or not has_linear_readers(manifest.recipe.network):
        return None
    assert isinstance(trainer, Trainer)
    earlier, start = None, manifest.start_from
    if first and start and start.keeps_head:
        earlier = Earlier(load_trained(first), spelled_as_data(start.class_names, data.class_names))
    return LinearReaders(model, trainer, data, manifest.recipe.schedule.class_weights, earlier)
