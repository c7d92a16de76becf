"""Train a model, measure it at each scale and export it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from app.console import command, load_tensorflow, parse, print_paths, print_table
from app.first_stage import first_stage, starting_from
from app.flags import EarlyFlags, PlanFlags, RecipeFlag
from app.plans import Plan, check_resumable
from app.recipes import DEFAULT_RECIPE
from app.runs import Run, is_run

_PROG = "scaleproof train"


@dataclass(frozen=True)
class Flags:
    """Train a model, measure its accuracy at each scale, and export it.

    The recipe decides the defaults and the network's flags: see `--recipe NAME --help`.
    """

    plan: PlanFlags
    recipe: RecipeFlag = DEFAULT_RECIPE
    backbone: str | None = None
    """Start plain, jitter or robust from a KerasHub preset, such as hf://timm/resnet18.a1_in1k, or
    from your own .keras file."""
    start_from: Path | None = None
    """Start sicnn-inc2 from a finished cnn run, whose data and settings become the defaults."""
    out: Path | None = None
    """Folder for the run. The default is runs/<data>-<recipe>, then -2, -3."""
    resume: bool = False
    """Go on with a stopped run: give only --out, or repeat the original command."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(sys.argv[1:] if argv is None else argv)
    if flags.out is not None and flags.resume and is_run(flags.out):
        check_resumable(flags.plan, Run(flags.out))
    elif flags.plan.recipe.start_from:
        first_stage(flags.plan)
    load_tensorflow()
    from app.evaluation.tables import scales_for_display
    from app.workflow import train

    outcome = train(flags.plan, flags.out, resume=flags.resume)
    if outcome is not None:
        run = outcome.run
        print_table(scales_for_display(outcome.scales), f"Accuracy by scale: {run.name}")
        print_paths({"Run": run.folder, "Report": run.report_path, "Export": outcome.export})


def parse_flags(argv: Sequence[str]) -> Flags:
    """Parse twice: the recipe, or the run to resume, gives the other flags their defaults."""
    early, plan = EarlyFlags.read(argv, _PROG), Plan()
    if early.to_resume and is_run(early.to_resume):
        plan = Plan.of(Run(early.to_resume).manifest())
    plan = early.applied_to(plan)
    if early.start_from:
        plan = starting_from(early.start_from, plan)
    return parse(Flags, argv, prog=_PROG, default=Flags(plan, plan.recipe.name))


if __name__ == "__main__":
    main()
