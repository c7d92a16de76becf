"""Flags of the commands that train. A recipe, or a stored plan, gives the others their defaults."""

import argparse
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import tyro

from app.console import Flags, parse
from app.keywords import converted, with_keywords
from app.recipes import PRESETS, preset
from app.runs import Folder, Plan
from app.runs.warm_start import starting_from

# With no name of its own, a plan stays out of the titles in the help.
UNNAMED = tyro.conf.arg(name="")
RecipeFlag = Annotated[str, tyro.conf.arg(metavar="NAME", help=f"One of {', '.join(PRESETS)}.")]


def parse_twice(
    flags: type[Flags], default: Plan, kind: type[Folder], argv: Sequence[str] | None
) -> Flags:
    """Read what gives the defaults, and then all flags. Their class starts with plan and recipe."""
    prog = f"scaleproof {kind.command}"
    parser = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
    parser.add_argument("--recipe")
    parser.add_argument("--backbone")
    parser.add_argument("--start-from", type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--mirror", action=argparse.BooleanOptionalAction)
    early, _ = parser.parse_known_args(argv)
    return parse(flags, argv, prog=prog, default=_defaults(flags, default, kind, **vars(early)))


def read_keywords(
    flags: type[Flags], default: Plan, kind: type[Folder], keywords: Mapping[str, object]
) -> Flags:
    """What `parse_twice` gives for the same flags, from Python's keywords."""
    early = {
        name: converted(name, keywords[name], each.annotation)
        for name, each in inspect.signature(_defaults).parameters.items()
        if each.kind is each.KEYWORD_ONLY and keywords.get(name) is not None
    }
    return with_keywords(_defaults(flags, default, kind, **early), keywords)


def _defaults(
    flags: type[Flags],
    default: Plan,
    kind: type[Folder],
    *,
    recipe: str | None = None,
    backbone: str | None = None,
    start_from: Path | None = None,
    out: Path | None = None,
    resume: bool = False,
    mirror: bool | None = None,
) -> Flags:
    stored = kind(out) if out and resume and kind(out).exists() else None
    plan = default.of(stored.manifest()) if stored else default
    if backbone or recipe not in (None, plan.recipe.name):
        plan = replace(plan, recipe=preset(recipe or plan.recipe.name, backbone))
    if start_from and hasattr(flags, "start_from"):
        plan = starting_from(start_from, plan)
    if mirror is not None:
        forced = replace(plan.recipe.augmentation, check_mirror=False)
        plan = replace(plan, recipe=replace(plan.recipe, augmentation=forced))
    make: Any = flags
    return make(plan, plan.recipe.name)
