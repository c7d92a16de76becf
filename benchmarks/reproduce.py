"""`make reproduce`: run the papers' experiments, then write what docs/results.md shows."""

import os
from dataclasses import dataclass
from pathlib import Path

from app.console import command, parse
from app.recipes.rules import require
from benchmarks.reproduction.runner import run_steps
from benchmarks.reproduction.steps import all_steps


@dataclass(frozen=True)
class Flags:
    """Run every experiment that has not finished, and rewrite the results from all of them."""

    cifar10: str = "tfds:cifar10"
    """CIFAR-10, as `train --data` takes it."""
    fashion: str = "tfds:fashion_mnist"
    """Fashion-MNIST."""
    runs: Path = Path("runs/reproduce")
    """Folder for the runs and their logs."""
    docs: Path = Path("docs")
    """The folder that holds results.md and results/."""
    jobs: int = min(os.cpu_count() or 1, 4)
    """Commands to run at once. Each gets one thread, so that this changes no result. With 0,
    nothing runs, and the results are those of the runs that have finished."""

    def __post_init__(self) -> None:
        require(self.jobs >= 0, "jobs", self.jobs, "0 or more")


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.reproduce")
    sources = {"cifar10": flags.cifar10, "fashion": flags.fashion}
    done = run_steps(all_steps(sources, flags.runs), flags.runs / "logs", flags.jobs)

    from benchmarks.reproduction.collection import collect
    from benchmarks.reproduction.page import fill_page
    from benchmarks.reproduction.plots import plot_scales

    results, page = flags.docs / "results", flags.docs / "results.md"
    collect(flags.runs, done, results)
    plot_scales(results)
    fill_page(page, results)
    print(f"Results: {page}. Its tables are rewritten; check its verdicts against them.")


if __name__ == "__main__":
    main()
