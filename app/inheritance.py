"""What a new run takes over from earlier ones: classes, a first stage and the images seen."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from app.evaluation.scoring.classes import spelled_as_data
from app.evaluation.scoring.selection import related
from app.models.loading import load_trained
from app.recipes.networks import Pretrained, has_linear_readers, trunk_of
from app.runs import Manifest, Plan, Run, warm_start
from app.runs.earlier import bars_near_copies, has_mirror_check
from app.runs.first_stage import first_stage
from app.runs.run import seen_by_model
from app.training.checkpoints import Checkpoint, stored_checkpoint
from app.training.variables import values_of
from pipelines.records.prepared import PreparedData, Selection
from pipelines.splits.folds import FEW_A_CLASS
from scaleproof.errors import UserError
from scaleproof.wording import some

_log = logging.getLogger(__name__)


def with_earlier_classes(plan: Plan, earlier: Sequence[str], names: Sequence[str]) -> Plan:
    """Log which classes are kept, dropped and new. Mirroring is checked again only for new ones."""
    known = spelled_as_data(earlier, names)
    new = [name for name in names if name not in known]
    kept = f"{len(names) - len(new):,} of its {len(known):,} classes"
    _log.info("Starting from %s, with %s.", plan.start_from, kept)
    if dropped := [name for name in known if name not in names]:
        _log.info("Dropping the classes that this data lacks: %s.", some(dropped, 20))
    if new:
        _log.info("New classes: %s.", some(new, 20))
    if new or not (plan.start_from and has_mirror_check(Run(Path(plan.start_from.folder)))):
        return plan
    moves = replace(plan.recipe.augmentation, check_mirror=False)
    return replace(plan, recipe=replace(plan.recipe, augmentation=moves))


def against_forgetting(plan: Plan, data: PreparedData) -> Plan:
    """Protect the earlier run's classes, if this data has far fewer of their images than it had."""
    if not (start := plan.start_from) or data.source.has_boxes:
        return plan
    is_known = np.isin(data.class_names, spelled_as_data(start.class_names, data.class_names))
    sizes = data.shuffled_train["label"].value_counts().sort_index()[is_known]
    if not sizes.median() < warm_start.images_a_class(start) / 2:
        return plan
    recipe = plan.recipe
    if not (is_known.all() or "class_weights" in (plan.typed or ())):
        recipe = replace(recipe, schedule=replace(recipe.schedule, class_weights=True))
    can_keep = has_linear_readers(recipe.network) and not warm_start.scans(start)
    if keeps_head := bool(can_keep and sizes.min() < FEW_A_CLASS):
        _log.info("The earlier classes have few images here, so their part of the head is kept.")
    return replace(plan, recipe=recipe, start_from=replace(start, keeps_head=keeps_head))


def inherited_stage(manifest: Manifest, run: Run | None) -> Checkpoint | None:
    """The end of the run to start from, if this run has no checkpoint of its own yet."""
    if not manifest.recipe.start_from or (run and stored_checkpoint(run.checkpoint_folder)):
        return None
    earlier = first_stage(manifest)
    if earlier.manifest().fingerprint != manifest.fingerprint:
        raise UserError(
            f"{earlier.folder} was trained on other images or labels, perhaps on some that would "
            "be tested here. Point --data at an unchanged copy of its data."
        )
    model = load_trained(earlier.trained_model_path())
    if len(history := earlier.history().to_dict("records")) != manifest.recipe.schedule.epochs:
        raise UserError(f"{earlier.history_path} is missing or cut short. Restore it to go on.")
    return Checkpoint(values_of(model.variables), history, stopped=False)


def seen_before(manifest: Manifest, data: PreparedData) -> dict[str, str]:
    """The images that the initial weights were trained on, and their copies in this data."""
    trunk, seen = trunk_of(manifest.recipe.network), {}
    if manifest.start_from:
        origin, seen = manifest.start_from.folder, warm_start.seen_by(manifest.start_from)
    elif isinstance(trunk, Pretrained) and trunk.is_file:
        origin, seen = trunk.backbone, seen_by_model(Path(trunk.backbone))
    if not seen:
        return {}
    repeats = related(seen, data.source, near=bars_near_copies(manifest.data))
    split: Selection = "train" if manifest.data.lacks_test else "test"
    tested = [data.rows(split, name)["digest"] for name in ("unscaled", *manifest.protocols)]
    if any(len(digests) and digests.isin(repeats).all() for digests in tested):
        if manifest.data.lacks_test:
            raise UserError(
                f"{origin} has already learned from every image, so a score would mean nothing. "
                "Add new images, or train without that run."
            )
        raise UserError(
            f"{origin} has already learned from every test image, so a score would mean "
            "nothing. Add new images, or give the --split-seed of the run that it comes from."
        )
    return dict.fromkeys(repeats, "") | seen
