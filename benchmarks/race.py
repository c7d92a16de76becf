"""`make race`: train `plain`, `jitter` and `robust` alike, then rewrite their results."""

import os
from dataclasses import dataclass
from pathlib import Path

from app.console import command, parse
from app.recipes.rules import require
from benchmarks.racing.steps import TRACKS, DataName, all_steps
from benchmarks.reproduction.runner import run_steps


@dataclass(frozen=True)
class Flags:
    """Run every training that has not finished, and rewrite the results from all of them."""

    cifar10: str = "tfds:cifar10"
    """CIFAR-10, as `train --data` takes it."""
    fashion: str = "tfds:fashion_mnist"
    """Fashion-MNIST."""
    mnist: str = "tfds:mnist"
    """MNIST, from which MNIST-scale is made."""
    flowers: str = "tfds:tf_flowers"
    """Photos of flowers. Their backbone needs the hub extra."""
    only: tuple[DataName, ...] = tuple(TRACKS)
    """The data sets to train on now."""
    runs: Path = Path("runs/race")
    """Folder for the runs and their logs."""
    docs: Path = Path("docs")
    """The folder that holds results.md and results/."""
    jobs: int = min(os.cpu_count() or 1, 4)
    """Commands to run at once, on one thread each. With 0, only the results are rewritten."""

    def __post_init__(self) -> None:
        require(self.jobs >= 0, "jobs", self.jobs, "0 or more")


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.race")
    digits, logs = flags.runs / "mnist-scale.npz", flags.runs / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    if flags.jobs and "mnist-scale" in flags.only and not digits.exists():
        from benchmarks import mnist_scale

        mnist_scale.main([str(digits), "--data", flags.mnist])
    sources = {"cifar10": flags.cifar10, "fashion": flags.fashion, "flowers": flags.flowers}
    sources["mnist-scale"] = str(digits)
    done: set[str] = set()
    others = [name for name in TRACKS if name not in flags.only]
    for names, jobs in ((flags.only, flags.jobs), (others, 0)):
        if names:
            steps = all_steps({name: sources[name] for name in names}, flags.runs)
            done |= run_steps(steps, logs, jobs)

    from benchmarks.racing.collection import collect
    from benchmarks.racing.plots import plot_headline
    from benchmarks.reproduction.page import fill_page

    results, page = flags.docs / "results", flags.docs / "results.md"
    collect(flags.runs, done, results)
    plot_headline(results)
    fill_page(page, results)
    print(f"Results: {page}. Its tables are rewritten; check its text against them.")


if __name__ == "__main__":
    main()
