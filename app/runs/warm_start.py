"""`--start-from`: the settings, the model and the seen images that a finished run hands on."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from app.recipes import PRESETS, Recipe
from app.recipes.incremental import Refitting
from app.recipes.lookup import NO_BACKBONE, preset
from app.recipes.networks import (
    Convnet,
    Pretrained,
    Robust,
    backbone_of,
    settings_of,
    trunk_of,
    with_trunk,
)
from app.runs.earlier import by_current_rules, keeps_earlier_rules, seen_with_signatures
from app.runs.first_stage import as_first_stage
from app.runs.folder import RUNS
from app.runs.plans import Plan, WarmStart
from app.runs.run import Manifest, Run, is_run
from pipelines.atomic import atomic_file
from pipelines.settings import DataSettings, Undrawn
from scaleproof.errors import UserError

_FIRST_MODEL = "first.keras"
_KEPT_FOR_NEW_DATA = ("image_size", "fit", "split_seed", "validation_fraction", "test_fraction")
_SET_THE_PIXELS = ("raw_pixels", "pytorch_defaults")
_SHAPE_THE_WEIGHTS = (
    *("filters", "factors", "kernel_sizes", "widths", "kernel_size", "column_sizes", "flip"),
    *("tied", "dense_units", "pooling", "class_map", "scout_widths", *_SET_THE_PIXELS),
    *("octaves", "columns_per_octave", "gate_filters"),
)


def starting_from(folder: Path, data: str | None, name: str | None, backbone: str | None) -> Plan:
    """The defaults that the run gives, with this `--data`, `--recipe` and `--backbone`."""
    run = _finished(folder)
    earlier = run.manifest()
    start = WarmStart(
        str(folder.absolute()), earlier.run_id, earlier.class_names, earlier.input_shape
    )
    recipe = _with_backbone(earlier.recipe, backbone, folder)
    if name not in (None, recipe.name):
        if isinstance((asked := preset(name)).incremental, Refitting):
            # A first stage is loaded as a checkpoint; only one that was warm-started needs more.
            return replace(as_first_stage(run, asked), start_from=earlier.start_from and start)
        recipe = _as_recipe(recipe, asked, folder)
    elif isinstance(recipe.incremental, Refitting):
        recipe = replace(recipe, incremental=replace(recipe.incremental, start_from=None))
    checks = recipe.augmentation.mirror and PRESETS[recipe.name].augmentation.check_mirror
    recipe = replace(recipe, augmentation=replace(recipe.augmentation, check_mirror=checks))
    if earlier.data.reading_version < 5 and isinstance(
        trunk := trunk_of(recipe.network), Pretrained
    ):
        network = with_trunk(recipe.network, replace(trunk, linear_readers=True))
        recipe = replace(recipe, network=network)
    plan = Plan(earlier.data, recipe, seed=earlier.seed, start_from=start)
    own = replace(plan, protocols=earlier.protocols, by=earlier.by)
    if keeps_earlier_rules(earlier, data or earlier.data.data):
        return own
    if data is None or _real_path(data) == _real_path(earlier.data.data or ""):
        return own if earlier.published else replace(own, data=by_current_rules(own.data))
    kept = {setting: getattr(earlier.data, setting) for setting in _KEPT_FOR_NEW_DATA}
    return replace(plan, data=DataSettings(**kept))


def resumes(plan: Plan, folder: Path) -> bool:
    """Whether a stored plan began from this run, which may have moved or gone since."""
    if not plan.start_from:
        return plan.recipe.start_from == str(folder.absolute())
    return not is_run(folder) or Run(folder).manifest().run_id == plan.start_from.run_id


def begun_from(folder: Path) -> Path | None:
    """The newest run in the default place that began from this one."""
    runs = [run for run in map(Run, RUNS.glob("*")) if run.exists()]
    runs.sort(key=lambda run: run.manifest_path.stat().st_mtime, reverse=True)
    origin = str(folder.absolute())
    return next((run.folder for run in runs if str(run.manifest().start_from) == origin), None)


def first_model(manifest: Manifest, run: Run | None) -> Path | None:
    """The file that the run starts from: its own copy, once it has one."""
    if not manifest.start_from:
        return None
    if run and (run.checkpoint_folder / _FIRST_MODEL).is_file():
        return run.checkpoint_folder / _FIRST_MODEL
    if any(_changed(manifest, _SET_THE_PIXELS)):  # the earlier run's scaling would override them
        raise mismatch_error(manifest)
    return _earlier(manifest.start_from).model_path


def keep_first_model(first: Path, run: Run) -> None:
    """A checkpoint lacks the frozen weights. With this copy, the earlier run may be deleted."""
    if first != (copy := run.checkpoint_folder / _FIRST_MODEL):
        copy.parent.mkdir(exist_ok=True)
        with atomic_file(copy) as scratch:
            shutil.copyfile(first, scratch)


def seen_by(start: WarmStart) -> dict[str, str]:
    return seen_with_signatures(_earlier(start))


def images_a_class(start: WarmStart) -> float:
    """How many the earlier run has learned from, on average."""
    return len(_earlier(start).seen()) / len(start.class_names)


def splits_left_undrawn(start: WarmStart, fingerprint: str) -> tuple[Undrawn, ...] | None:
    """The earlier run's, if this is its data. That keeps its test images unseen."""
    earlier = _earlier(start).manifest()
    return (earlier.data.undrawn or ()) if earlier.fingerprint == fingerprint else None


def scans(start: WarmStart) -> bool:
    return "scan_backbone" in _earlier(start).manifest().pretrained_parts


def mismatch_error(manifest: Manifest) -> UserError:
    """Names the flags that make a network which the earlier run's weights do not fit."""
    assert manifest.start_from
    start, (height, width, _) = manifest.start_from, manifest.start_from.input_shape
    causes = _changed(manifest, _SHAPE_THE_WEIGHTS)
    if manifest.input_shape != start.input_shape:
        side = manifest.data.image_size
        causes.append(f"--image-size is {side}, but the run has {height}x{width}")
    if causes:
        causes = [*_changed(manifest, ("recipe",)), *causes]
        return UserError(
            f"The weights of {start} do not fit: {'; '.join(causes)}. "
            "Leave those flags out, or train without --start-from."
        )
    return UserError(
        f"The weights of {start} do not fit its backbone as that is built now. In place of "
        f"--start-from, give --backbone {Run(Path(start.folder)).model_path}."
    )


def _changed(manifest: Manifest, names: tuple[str, ...]) -> list[str]:
    assert manifest.start_from
    stored = _earlier(manifest.start_from).manifest()
    return manifest.differences(stored, stored.deciding_flags().keys() & names)


def _finished(folder: Path) -> Run:
    if any(folder.glob("saved_model.pb")) or any(folder.glob("*/saved_model.pb")):
        raise UserError(
            f"{folder} is an export, which cannot be trained. Give --start-from the run's folder."
        )
    if folder.suffix == ".keras" and folder.is_file():
        raise UserError(f"Give --start-from a run's folder, or give {folder} to --backbone.")
    run = Run.open(folder)
    run.trained_model_path()
    return run


def _earlier(start: WarmStart) -> Run:
    run = Run(Path(start.folder))
    if not (run.exists() and run.manifest().run_id == start.run_id):
        raise UserError(f"The run to start from is no longer in {start}. Put it back.")
    return run


def _with_backbone(recipe: Recipe, backbone: str | None, folder: Path) -> Recipe:
    """`--backbone` may only give the new path of the run's own backbone."""
    own, trunk = backbone_of(recipe.network), trunk_of(recipe.network)
    asked = own if backbone is None else backbone_of(preset("plain", backbone).network)
    has_moved = own and Path(own).is_absolute() and not Path(own).exists()
    if has_moved and isinstance(trunk, Pretrained):
        if asked in (own, None):
            raise UserError(
                f"{folder} was built on {own}, which is missing. Give its place with --backbone."
            )
        return replace(recipe, network=with_trunk(recipe.network, replace(trunk, backbone=asked)))
    if asked != own:
        raise UserError(
            f"--backbone is {backbone}, but {folder} has {own or NO_BACKBONE}. "
            "Leave it out, or train without --start-from."
        )
    return recipe


def _as_recipe(own: Recipe, asked: Recipe, folder: Path) -> Recipe:
    """The recipe `asked`, with the run's network settings."""
    trunk = trunk_of(own.network)
    if isinstance(trunk, Convnet | Pretrained) and isinstance(trunk_of(asked.network), Convnet):
        asked = preset(asked.name, backbone_of(trunk))
        if isinstance(asked.network, Robust) and getattr(trunk, "pooling", None) == "mean":
            # This one has a scout of its own, and no tokens for a scan to read.
            return replace(asked, network=Robust(trunk=trunk), scan=None)
        return replace(asked, network=with_trunk(asked.network, trunk))
    if type(own.network) is not type(asked.network):
        raise UserError(
            f"--recipe is {asked.name}, another network than the {own.name} of {folder}. "
            "Leave it out, or train without --start-from."
        )
    usual = vars(PRESETS[own.name].network)
    chosen = {each.name: value for each, value in settings_of(own.network)}
    chosen = {name: value for name, value in chosen.items() if value != usual[name]}
    return replace(asked, network=replace(asked.network, **chosen))


def _real_path(data: str) -> str:
    return data and os.path.realpath(os.path.expanduser(data))  # noqa: PTH111
