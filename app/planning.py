"""From a plan to a manifest and its data: every choice that is fixed before training."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from app.evaluation.scoring.columns import check_by
from app.exporting.versions import check_target
from app.inheritance import against_forgetting, with_earlier_classes
from app.reader_stage import undrawn_splits
from app.recipes import Recipe
from app.runs import Manifest, Plan, Run
from app.training.building import decided
from app.training.devices import choose_execution, find_hardware
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import Source, open_source
from pipelines.views.protocols import PHOTOS
from scaleproof.errors import UserError
from scaleproof.shapes import Shape

_log = logging.getLogger(__name__)


def prepare_data(
    recipe: Recipe, settings: DataSettings, source: Source | None = None
) -> PreparedData:
    """The records that `recipe` trains on, at the input size that suits it and the images."""
    source = source or open_source(settings)
    return prepared(source, recipe, settings, _input_shape(source, recipe, settings))


def settle(
    plan: Plan, out: Path | None, resume: bool, held: ExitStack
) -> tuple[Run | None, Manifest, PreparedData]:
    """Find and lock the run to resume, if there is one, and fix every setting."""
    Run.check_out(plan, out, resume)
    source = Run.open_data(plan, out, resume)
    reopened = Run.reopen(plan, source, out, held) if resume else None
    run, asked, source = reopened or (None, plan, source)
    shape = reopened[1].input_shape if reopened else _planned_shape(source, plan)
    check_target(asked.export, source.class_names, shape[2])
    if source.is_photos and not asked.recipe.hints.suits_photos:
        _log.info(
            "%s is a paper's small network. For photos, the default of --recipe robust is far "
            "more accurate.",
            asked.recipe.name,
        )
    if reopened:
        run, manifest, _ = reopened
        if plan.by not in ((), manifest.by):
            check_by(plan.by, source, manifest.data)
            manifest = replace(manifest, by=plan.by)
        if manifest != run.manifest():
            run.write_manifest(manifest)
        data = prepared(source, manifest.recipe, manifest.data, manifest.input_shape)
        if not (run.is_finished() or data.seen().keys() <= run.seen().keys()):
            raise UserError(
                f"The near duplicates found here split the images otherwise than {run.folder} "
                "began with. Resume with the version and the machine that began it, or start anew."
                + " Its photos without objects must be unchanged too."
                * data.finds_objects
            )
        return run, manifest, data
    plan = replace(plan, data=replace(plan.data, undrawn=undrawn_splits(plan, source)))
    data = prepared(source, plan.recipe, plan.data, shape)
    if plan.start_from:
        plan = with_earlier_classes(plan, plan.start_from.class_names, source.class_names)
        plan = against_forgetting(plan, data)
    manifest = Manifest(
        **settled(plan, data),
        class_names=source.class_names,
        input_shape=data.shape,
        published=source.is_published,
        has_boxes=source.has_boxes,
    )
    return None, manifest, data


def settled(plan: Plan, data: PreparedData) -> dict[str, Any]:
    """The fields of the plan's `Record`: its choices made, and paths that hold anywhere."""
    plan.refuse_unused_flags(data.source.has_boxes)
    check_by(plan.by, data.source, plan.data)
    return vars(plan) | {
        "protocols": _protocols(plan, data),
        "recipe": decided(plan.recipe, data),
        "data": replace(plan.data.at(data.source.location), undrawn=plan.data.undrawn or ()),
        "export": plan.export.absolute(),
        "precision": choose_execution(find_hardware(), plan.recipe.hints, plan.precision).precision,
        "fingerprint": data.source.fingerprint,
        "border_finding": data.border_finding,
    }


def _protocols(plan: Plan, data: PreparedData) -> tuple[str, ...]:
    """A detector is scored on whole photos, even if the run that it starts from was not."""
    is_inherited = plan.start_from and plan.protocols and "protocol" not in (plan.typed or ())
    if is_inherited and data.only_photos:
        return data.default_protocols
    data.protocols(plan.protocols)  # refuses those that do not suit the data
    if is_inherited and data.finds_objects:
        return tuple(dict.fromkeys([PHOTOS, *plan.protocols]))
    return plan.protocols or data.default_protocols


def _input_shape(source: Source, recipe: Recipe, settings: DataSettings) -> Shape:
    return (*recipe.input_size(source.native_size, settings.image_size), source.channels)


def _planned_shape(source: Source, plan: Plan) -> Shape:
    if not plan.start_from:
        return _input_shape(source, plan.recipe, plan.data)
    (height, width, channels), side = plan.start_from.input_shape, plan.data.image_size
    if source.channels > channels:
        _log.info("%s takes grey images, so these lose their colour.", plan.start_from)
    return side or height, side or width, channels


def prepared(source: Source, recipe: Recipe, settings: DataSettings, shape: Shape) -> PreparedData:
    moves, scans = recipe.augmentation, bool(recipe.scan and recipe.scan.scan)
    return PreparedData(
        source, settings, shape, moves.headroom, zooms_out=moves.zoom[0] < 1, finds_objects=scans
    )
