"""The list of trainings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.experiments.runner import Step
from benchmarks.reproduction.steps import CLASS_NAMES

DataName = Literal["cifar10", "fashion", "mnist-scale"]
RECIPES = ("plain", "jitter", "robust")
ANALYSED = "cifar10"


@dataclass(frozen=True)
class Track:
    """One data set, and the flags that all three recipes get on it."""

    title: str
    protocols: str
    flags: str = ""
    rescaling: str = ""
    """Further flags for `jitter` and `robust`."""
    epochs: tuple[int, int] | None = None
    """Without the scout and with it, so that both take the same time."""
    seeds: tuple[int, ...] = (0,)


TRACKS: dict[DataName, Track] = {
    "cifar10": Track(
        "CIFAR-10", "seven-scales seven-scales-mirror seven-scales-clutter center-crops", "--mirror"
    ),
    "fashion": Track("Fashion-MNIST", "seven-scales", "--mirror", epochs=(16, 14)),
    "mnist-scale": Track(
        "MNIST-scale",
        "unscaled",
        "--no-mirror --widths 32 64 128 --fills black",
        rescaling="--zoom 0.5 2 --unzoomed 0 --off-centre 0",
        epochs=(36, 30),
        seeds=(0, 1, 2),
    ),
}


def run_name(data: str, recipe: str, seed: int) -> str:
    return f"{data}-{recipe}-{seed}"


def flags_of(data: DataName, recipe: str, seed: int) -> str:
    track = TRACKS[data]
    epochs = f"--epochs {track.epochs[recipe == 'robust']}" if track.epochs else ""
    settings = f"{track.flags} {'' if recipe == 'plain' else track.rescaling} {epochs}"
    flags = f"--recipe {recipe} {settings} --seed {seed} --protocol {track.protocols}"
    return " ".join(flags.split())


def all_steps(sources: Mapping[DataName, str], runs: Path) -> list[Step]:
    """Every step comes after those that it needs."""
    return [step for data, source in sources.items() for step in _steps(data, source, runs)]


def _steps(data: DataName, source: str, runs: Path) -> Iterator[Step]:
    where = ["--data", source]
    classes = ["--class-names", *CLASS_NAMES[data].split()] if data in CLASS_NAMES else []
    for recipe in reversed(RECIPES):
        for seed in TRACKS[data].seeds:
            folder = runs / run_name(data, recipe, seed)
            words = ["train", *flags_of(data, recipe, seed).split(), "--no-export", "--resume"]
            yield Step(
                folder.name, [*words, *where, *classes, "--out", folder], folder / "report.html"
            )

    plain, jitter, robust = firsts = tuple(run_name(data, recipe, 0) for recipe in RECIPES)
    # The models take turns on each batch, so a busy machine slows them alike.
    timed = runs / f"{data}-cost"
    models = [runs / plain, runs / jitter, runs / robust]
    timing = ["evaluate", *models, *where, "--protocol", "unscaled"]
    yield Step(timed.name, [*timing, "--out", timed], timed / "report.html", needs=firsts)
    if data == ANALYSED:
        analysis = ["analyze", runs / robust, "--baseline", runs / jitter, *where]
        report = runs / robust / "analysis/report.html"
        yield Step(f"{data}-analysis", analysis, report, needs=(jitter, robust))
