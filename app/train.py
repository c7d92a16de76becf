"""Train a model, measure it at each scale and export it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, arg

from app.console import command, print_results
from app.flags import BackboneFlag, RecipeFlag, fetch_backbone, read_flags
from app.recipes import DEFAULT_RECIPE
from app.runs import Plan, Run, is_run
from app.runs.first_stage import first_stage
from scaleproof.cluster import on_cluster
from scaleproof.tensorflow_setup import load_tensorflow


@dataclass(frozen=True)
class Flags:
    """Train a model, measure its accuracy at each scale, and export it.

    The default recipe is robust for folders, tables and boxes, and otherwise sfcnn. This help has
    the flags that apply and their defaults, so add your --data, --recipe and other flags to it.
    """

    plan: Plan
    recipe: RecipeFlag = DEFAULT_RECIPE
    backbone: BackboneFlag = None
    start_from: Path | None = None
    """Go on from a finished run's weights, with new images and classes or with its own. Its
    settings become the defaults. With --recipe sicnn-inc2, a cnn run is the first stage."""
    out: Path | None = None
    """Folder for the run. The default is runs/<data>-<recipe>, then -2, -3."""
    resume: bool = False
    """Go on with a stopped run: give only --out, or repeat the original command."""
    tensorboard: bool = False
    """Also keep the curves as TensorBoard's event files, in the run's folder."""
    allow_no_key: FlagCreatePairsOff[bool] = False
    """Train with the workers in TF_CONFIG, though each then listens on every network interface
    without authentication."""
    cluster: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """Compute a frozen backbone's features, and score the run, on this Ray cluster."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv)
    check(flags)
    load_tensorflow()
    from app.evaluation.report.display import (
        scales_for_display,
        stored_baselines_for_display,
        stored_by_for_display,
    )
    from app.evaluation.report.photo_display import stored_photos_for_display
    from app.workflow import train

    options = {"resume": flags.resume, "tensorboard": flags.tensorboard}
    with on_cluster(flags.cluster):
        outcome = train(flags.plan, flags.out, allow_no_key=flags.allow_no_key, **options)
    if outcome is not None:
        run = outcome.run
        tables = stored_photos_for_display(run.folder)
        if len(scales := run.scales()):
            tables[f"Accuracy by scale: {run.name}"] = scales_for_display(scales)
        tables |= stored_baselines_for_display(run.folder)
        paths = {"Run": run.folder, "Report": run.report_path, "Export": outcome.export}
        print_results(outcome.headlines, tables | stored_by_for_display(run.folder), paths)


def check(flags: Flags) -> None:
    """Refuse what can be refused before TensorFlow is imported."""
    if flags.out is not None and flags.resume and is_run(flags.out):
        Run(flags.out).check_resumable(flags.plan)
        return
    if flags.plan.recipe.start_from:
        first_stage(flags.plan)
    fetch_backbone(flags.plan)


def parse_flags(argv: Sequence[str] | None) -> Flags:
    return read_flags(Flags, Plan(), Run, argv)


if __name__ == "__main__":
    main()
