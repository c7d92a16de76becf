"""`make reproduce`: run the papers' experiments, then write what docs/papers.md shows."""

from dataclasses import dataclass
from pathlib import Path

from app.console import command, parse
from benchmarks.experiments.flags import ExperimentFlags
from benchmarks.experiments.runner import run_steps
from benchmarks.reproduction.steps import all_steps


@dataclass(frozen=True)
class Flags(ExperimentFlags):
    """Run every experiment that has not finished, and rewrite its results."""

    only: tuple[str, ...] = ()
    """Run the steps with one of these words in their name. The others keep their results."""
    runs: Path = Path("runs/reproduce")
    """Folder for the runs and their logs."""


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.reproduce")
    sources = {"cifar10": flags.cifar10, "fashion": flags.fashion}
    steps = all_steps(sources, flags.runs)
    steps = [step for step in steps if any(word in step.name for word in flags.only or [""])]
    done = run_steps(steps, flags.runs / "logs", flags.jobs)

    from benchmarks.reproduction.collection import collect
    from benchmarks.results_page import rewrite

    collect(flags.runs, done, flags.docs / "results")
    rewrite(flags.docs)


if __name__ == "__main__":
    main()
