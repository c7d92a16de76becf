"""Flags of the commands that train. A recipe, or a stored plan, gives the others their defaults."""

import argparse
import inspect
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import tyro

from app.console import Flags
from app.flag_parser import names_in, parse_typed
from app.keywords import flags_of, values_of, with_values
from app.recipes import PRESETS, preset_for
from app.recipes.hub import fetch
from app.recipes.lookup import NO_BACKBONE
from app.recipes.networks import backbone_of
from app.recipes.presets import DEFAULT_BACKBONE, PHOTOS
from app.recipes.rules import flag
from app.recipes.scan import SMALL_BACKBONE
from app.runs import Folder, Plan
from app.runs.warm_start import begun_from, resumes, starting_from
from scaleproof.errors import UserError
from scaleproof.interface.values import converted

_HELP = ("-h", "--help")
RecipeFlag = Annotated[str, tyro.conf.arg(metavar="NAME", help=f"One of {', '.join(PRESETS)}.")]
BackboneFlag = Annotated[
    str | None,
    tyro.conf.arg(
        metavar="BACKBONE",
        help=f"What plain, jitter or robust starts from: a preset, your own .keras file, or "
        f"{NO_BACKBONE} to train from scratch. For photos the default is {DEFAULT_BACKBONE}, and "
        f"{SMALL_BACKBONE} is a small, fast choice.",
    ),
]


def read_flags(
    flags: type[Flags], default: Plan, kind: type[Folder], argv: Sequence[str] | None
) -> Flags:
    """Parse the flags that set the defaults, then all. `flags` starts with `plan` and `recipe`."""
    prog, words = f"scaleproof {kind.command}", list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
    parser.add_argument("--recipe")
    parser.add_argument("--backbone")
    parser.add_argument("--data")
    parser.add_argument("--widths", nargs="*")
    parser.add_argument("--start-from", type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--resume", action="store_true")
    defaults = _defaults(flags, default, kind, **vars(parser.parse_known_args(words)[0]))
    known, others = flags_of(defaults), [word for word in words if word not in _HELP]
    _refuse_other_recipes_flags(defaults, names_in(words) - known.keys())
    typed = parse_typed(known, others, prog, flags.__doc__) if others else {}
    if others != words:  # which flags the help offers depends on those that were typed
        unused = with_values(defaults, typed).plan.unused_flags()
        offered = {name: each for name, each in known.items() if name not in unused}
        parse_typed(offered, ["--help"], prog, flags.__doc__)
    return _with_typed(defaults, typed)


def read_keywords(
    flags: type[Flags], default: Plan, kind: type[Folder], keywords: Mapping[str, object]
) -> Flags:
    """What `read_flags` gives for the same flags, from Python's keywords."""
    early = {
        name: converted(name, keywords[name], each.annotation)
        for name, each in inspect.signature(_defaults).parameters.items()
        if each.kind is each.KEYWORD_ONLY and keywords.get(name) is not None
    }
    known = flags_of(defaults := _defaults(flags, default, kind, **early))
    _refuse_other_recipes_flags(defaults, keywords.keys() - known.keys())
    return _with_typed(defaults, values_of(known, keywords))


def _refuse_other_recipes_flags(defaults: Any, unknown: Iterable[str]) -> None:
    own = defaults.plan.recipe
    for name in sorted(unknown):
        if any(name in flags_of(recipe) for recipe in (*PRESETS.values(), PHOTOS)):
            raise UserError(
                f"{flag(name)} does not apply to the recipe {own.name} with --backbone "
                f"{backbone_of(own.network) or NO_BACKBONE}. Leave it out, or choose another "
                "--recipe or --backbone."
            )


def _with_typed(defaults: Any, typed: Mapping[str, object]) -> Any:
    flags = with_values(defaults, typed)
    recipe = flags.plan.recipe
    if "mirror" in typed:
        recipe = replace(recipe, augmentation=replace(recipe.augmentation, check_mirror=False))
    if "scan" in typed:
        recipe = replace(recipe, scan=replace(recipe.scan, check_scan=False))
    plan = replace(flags.plan, recipe=recipe, typed=tuple(sorted(typed)))
    if not flags.resume:  # earlier releases accepted such flags, so a run may have begun with them
        plan.refuse_unused_flags()
    return replace(flags, plan=plan)


def _defaults(
    flags: type[Flags],
    default: Plan,
    kind: type[Folder],
    *,
    recipe: str | None = None,
    backbone: str | None = None,
    data: str | None = None,
    widths: tuple[int, ...] | None = None,
    start_from: Path | None = None,
    out: Path | None = None,
    resume: bool = False,
) -> Flags:
    """From a run to resume, a run to start from, or else the recipe that these flags choose."""
    start_from = start_from if hasattr(flags, "start_from") else None
    if start_from and resume and not out and not start_from.exists():
        out = begun_from(start_from)
    stored = kind(out) if out and resume and kind(out).exists() else None
    plan = default.of(stored.manifest()) if stored else default
    if start_from and not resumes(plan, start_from):
        plan = starting_from(start_from, data, recipe, backbone)
    elif not start_from or recipe not in (None, plan.recipe.name):
        if stored or (kind.command == "tune" and not backbone):  # `tune` defaults to sfcnn
            recipe = recipe or plan.recipe.name
        if backbone is None and widths is not None:  # only a network from scratch has widths
            backbone = NO_BACKBONE
        asked, own = preset_for(data, recipe, backbone), plan.recipe
        is_own_backbone = backbone is None or backbone_of(asked.network) == backbone_of(own.network)
        if not (stored and asked.name == own.name and is_own_backbone):
            plan = replace(plan, recipe=asked)
    make: Any = flags
    return make(plan, plan.recipe.name)


def fetch_backbone(plan: Plan) -> None:
    """Download it before the photos are read, to fail early. Missing data is reported first."""
    data, backbone = plan.data.data or "", backbone_of(plan.recipe.network)
    path = Path(os.path.expanduser(data))  # noqa: PTH111
    if backbone and (data.startswith("tfds:") or path.exists()):
        fetch(backbone)
