"""Flags of the commands that train. A recipe, or a stored plan, gives the others their defaults."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import tyro

from app.plans import Plan
from app.recipes import PRESETS, preset

# With no name of its own, a plan stays out of the titles in the help.
PlanFlags = Annotated[tyro.conf.AvoidSubcommands[Plan], tyro.conf.arg(name="")]
RecipeFlag = Annotated[str, tyro.conf.arg(metavar="NAME", help=f"One of {', '.join(PRESETS)}.")]


@dataclass(frozen=True)
class EarlyFlags:
    """What must be read before the other flags can be."""

    recipe: str | None
    backbone: str | None
    start_from: Path | None
    to_resume: Path | None

    @classmethod
    def read(cls, argv: Sequence[str], prog: str) -> Self:
        parser = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
        parser.add_argument("--recipe")
        parser.add_argument("--backbone")
        parser.add_argument("--start-from", type=Path)
        parser.add_argument("--out", type=Path)
        parser.add_argument("--resume", action="store_true")
        found, _ = parser.parse_known_args(argv)
        to_resume = found.out if found.resume else None
        return cls(found.recipe, found.backbone, found.start_from, to_resume)

    def applied_to(self, plan: Plan) -> Plan:
        """The plan with the recipe that was asked for."""
        if not self.backbone and self.recipe in (None, plan.recipe.name):
            return plan
        return replace(plan, recipe=preset(self.recipe or plan.recipe.name, self.backbone))
