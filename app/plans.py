"""What a training is asked to do, and whether a run was asked the same. No TensorFlow here."""

import dataclasses
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tyro

from app.recipes import DEFAULT_RECIPE, PRESETS, Recipe
from app.recipes.networks import settings_of
from app.recipes.settings import Precision
from app.runs import ExportSettings, Manifest, Run, is_run
from pipelines.errors import UserError
from pipelines.protocols import DEFAULT_PROTOCOL, ProtocolName
from pipelines.settings import DataSettings

_LARGEST_SEED = 2**31 - 1


@dataclass(frozen=True)
class Plan:
    """The settings of one run."""

    data: DataSettings = field(default_factory=DataSettings)
    recipe: Annotated[Recipe, tyro.conf.arg(name="")] = PRESETS[DEFAULT_RECIPE]
    export: ExportSettings = field(default_factory=ExportSettings)
    protocols: Annotated[tuple[ProtocolName, ...], tyro.conf.arg(name="protocol")] = (
        DEFAULT_PROTOCOL,
    )
    """Sets of scaled test images to measure on."""
    seed: int = 0
    """Seed for the first weights, the order of the images and their augmentation."""
    precision: Literal["auto"] | Precision = "auto"
    """Of the training steps. The saved model and its evaluation are always float32."""

    def __post_init__(self) -> None:
        if not 0 <= self.seed <= _LARGEST_SEED:
            raise UserError(f"--seed must lie between 0 and {_LARGEST_SEED}, not {self.seed}.")
        if not self.protocols:
            raise UserError(f"--protocol needs at least one name, such as {DEFAULT_PROTOCOL}.")
        self.recipe.check_image_size(self.data.image_size)

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(**{each.name: getattr(manifest, each.name) for each in dataclasses.fields(cls)})


def conflicts(plan: Plan, stored: Plan, holder: str = "run") -> list[str]:
    """The flags that differ from those stored. Data may move, and the export may go elsewhere."""
    asked = deciding_flags(plan)
    if plan.precision == "auto":
        del asked["precision"]
    if plan.recipe.name != stored.recipe.name:
        asked = {"recipe": plan.recipe.name}
    return differences(asked, deciding_flags(stored), holder)


def differences(asked: dict[str, Any], stored: dict[str, Any], holder: str) -> list[str]:
    """A clause for each flag that `holder`, a run or a search, has another value for."""
    return [
        f"--{flag.replace('_', '-')} is {_shown(value)}, "
        f"but the {holder} has {_shown(stored.get(flag))}"
        for flag, value in asked.items()
        if value != stored.get(flag)
    ]


def check_resumable(plan: Plan, run: Run) -> None:
    if differing := conflicts(plan, Plan.of(run.manifest())):
        raise UserError(
            f"Cannot resume {run.folder} with other settings: {'; '.join(differing)}. "
            f"Use only `--out {run.folder} --resume` to go on, or drop --resume to start a new run."
        )


def find_resumable(plan: Plan, first_folder: Path) -> Run | None:
    """The run that a repeated command means, among `first_folder` and its numbered successors.

    That is the newest with the same settings, an unfinished one first. Failing that it is the
    newest unfinished one, so that the user hears which settings differ.
    """
    runs = [Run(folder) for folder in newest_first(first_folder) if is_run(folder)]
    same = [run for run in runs if not conflicts(plan, Plan.of(run.manifest()))]
    unfinished = [run for run in runs if not run.is_finished()]
    return next(itertools.chain((run for run in same if run in unfinished), same, unfinished), None)


def newest_first(first_folder: Path) -> list[Path]:
    """`first_folder` and its numbered successors."""
    numbers = {first_folder: 1}
    for folder in first_folder.parent.iterdir() if first_folder.parent.is_dir() else ():
        stem, _, number = folder.name.rpartition("-")
        if stem == first_folder.name and number.isdecimal():
            numbers[folder] = int(number)
    return sorted(numbers, key=numbers.__getitem__, reverse=True)


def deciding_flags(plan: Plan) -> dict[str, Any]:
    """The settings on which a run's results depend, by the names of their flags."""
    recipe = plan.recipe
    flags: dict[str, Any] = {"recipe": recipe.name, "protocol": plan.protocols}
    flags |= {"seed": plan.seed, "precision": plan.precision}
    flags |= {setting.name: value for setting, value in settings_of(recipe.network)}
    for group in (plan.data, recipe.schedule, recipe.augmentation):
        flags |= dataclasses.asdict(group)
    if recipe.incremental:
        flags |= dataclasses.asdict(recipe.incremental)
    del flags["data"]
    return flags


def _shown(value: object) -> str:
    if value in (None, ()):
        return "unset"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
