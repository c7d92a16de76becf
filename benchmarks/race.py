"""`make race`: train `plain`, `jitter` and `robust` alike, then rewrite their results."""

from dataclasses import dataclass
from pathlib import Path

from app.console import command, parse
from benchmarks.experiments.flags import ExperimentFlags
from benchmarks.experiments.runner import run_steps
from benchmarks.racing.steps import TRACKS, DataName, all_steps


@dataclass(frozen=True)
class Flags(ExperimentFlags):
    """Run every training that has not finished, and rewrite the results from all of them."""

    mnist: str = "tfds:mnist"
    """MNIST, from which MNIST-scale is made."""
    only: tuple[DataName, ...] = tuple(TRACKS)
    """The data sets to train on. The others keep the results that they have."""
    runs: Path = Path("runs/race")
    """Folder for the runs and their logs."""


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.race")
    digits, logs = flags.runs / "mnist-scale.npz", flags.runs / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    if flags.jobs and "mnist-scale" in flags.only and not digits.exists():
        from benchmarks import mnist_scale

        mnist_scale.main([str(digits), "--data", flags.mnist])
    sources = {"cifar10": flags.cifar10, "fashion": flags.fashion}
    sources["mnist-scale"] = str(digits)
    steps = all_steps({name: sources[name] for name in flags.only}, flags.runs)
    done = run_steps(steps, logs, flags.jobs)

    from benchmarks.racing.collection import collect
    from benchmarks.results_page import rewrite

    collect(flags.runs, done, flags.docs / "results")
    rewrite(flags.docs)


if __name__ == "__main__":
    main()
