"""A finished run of `cnn` as the first stage of `sicnn-inc2`."""

from dataclasses import replace
from pathlib import Path

from app.recipes import Recipe
from app.recipes.incremental import Refitting
from app.recipes.networks import Sicnn
from app.runs.plans import ExportSettings, Plan
from app.runs.run import Run
from scaleproof.errors import UserError

# The flags that may differ from the first stage's.
_FREE = ("recipe", "protocol", "precision", "column_sizes", "flip", "start_from")
_PAPER = "-paper"


def as_first_stage(run: Run, recipe: Recipe) -> Plan:
    """The plan with that run as its first stage, and so with that run's data and settings."""
    assert isinstance(recipe.incremental, Refitting)
    assert isinstance(recipe.network, Sicnn)
    folder, (earlier, column) = run.folder, _single_column(run)
    if earlier.recipe.name.endswith(_PAPER) != recipe.name.endswith(_PAPER):
        fitting = "sicnn-inc2" + _PAPER * earlier.recipe.name.endswith(_PAPER)
        raise UserError(f"{folder} is a run of {earlier.recipe.name}. Use --recipe {fitting}.")
    recipe = replace(
        recipe,
        network=replace(column, column_sizes=recipe.network.column_sizes, flip=recipe.network.flip),
        schedule=earlier.recipe.schedule,
        augmentation=earlier.recipe.augmentation,
        incremental=replace(recipe.incremental, start_from=str(folder.absolute())),
    )
    return replace(earlier, recipe=recipe, export=ExportSettings())


def first_stage(plan: Plan) -> Run:
    """The run that `plan` starts from, if it was trained as `plan` says its first stage is."""
    run = Run.open(Path(plan.recipe.start_from or ""))
    stored = _single_column(run)[0]
    if differing := plan.differences(stored, stored.deciding_flags().keys() - _FREE):
        raise UserError(
            f"Cannot start from {run.folder} with other settings: {'; '.join(differing)}. "
            "Leave those flags out. The --classifier flags set the training that is left."
        )
    return run


def _single_column(run: Run) -> tuple[Plan, Sicnn]:
    plan = Plan.of(run.manifest())
    network = plan.recipe.network
    if not (isinstance(network, Sicnn) and network.tied) or plan.recipe.incremental:
        raise UserError(
            f"{run.folder} is a run of {plan.recipe.name}, but sicnn-inc2 takes a run of cnn. "
            "Leave out --recipe to go on with the run's own."
        )
    if network != network.canonical_column():
        raise UserError(
            f"{run.folder} has columns of size {' '.join(map(str, network.columns))}. sicnn-inc2 "
            f"takes a run with one column, of its --kernel-size {network.kernel_size}, as cnn has."
        )
    run.trained_model_path()
    return plan, network
