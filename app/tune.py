"""Search for a recipe's best pyramid, columns or scout, then retrain the winner and export it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import FlagCreatePairsOff

from app.console import command, print_results
from app.flags import BackboneFlag, RecipeFlag, fetch_backbone, read_flags
from app.recipes import DEFAULT_RECIPE
from app.recipes.rules import require
from app.tuning.pool import Address
from app.tuning.settings import SearchPlan
from app.tuning.trials import Search
from scaleproof.tensorflow_setup import load_tensorflow


@dataclass(frozen=True)
class Flags:
    """Search for a recipe's best pyramid, columns or scout, then retrain the winner and export it.

    The --try flags narrow the search. The others are `train`'s: they describe trial one, and
    whatever the search does not change.
    """

    plan: SearchPlan
    recipe: RecipeFlag = DEFAULT_RECIPE
    backbone: BackboneFlag = None
    workers: int | None = None
    """Trials to run at once on this machine. The default is one for each GPU, or one."""
    out: Path | None = None
    """Folder for the search. The default is runs/<data>-<recipe>-search, then -2, -3."""
    resume: bool = False
    """Go on with a stopped search: give only --out, or repeat the original command."""
    allow_no_key: FlagCreatePairsOff[bool] = False
    """Let the chief listen without authentication on an address that other machines can reach."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags, address = parse_flags(argv), Address.read(os.environ)
    is_chief = "chief" in address.name  # KerasTuner's own rule
    if is_chief and not flags.allow_no_key:
        address.require_loopback()
    fewest = 0 if is_chief and address != Address() else 1  # others may do all the work
    if flags.workers is not None:
        require(fewest <= flags.workers <= 64, "workers", flags.workers, f"from {fewest} to 64")
    if flags.resume and flags.out is not None and Search(flags.out).exists():
        Search(flags.out).check_resumable(flags.plan)
    else:
        fetch_backbone(flags.plan)
    load_tensorflow()
    from app.tuning.search import join, tune

    if is_chief:
        print_results(*tune(flags.plan, flags.out, flags.resume, flags.workers, address))
    else:
        join(address, flags.plan.data.data, flags.workers)


def parse_flags(argv: Sequence[str] | None) -> Flags:
    return read_flags(Flags, SearchPlan(), Search, argv)


if __name__ == "__main__":
    main()
