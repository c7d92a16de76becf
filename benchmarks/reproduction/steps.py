"""The list of experiments."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.experiments.runner import Step

SEEDS = (0, 1, 2)
CLASS_NAMES = {
    "cifar10": "airplane automobile bird cat deer dog frog horse ship truck",
    "fashion": "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot",
}
COLUMN_RECIPES = ("cnn", "sicnn", "sicnn-inc1", "sicnn-inc2", "sicnn-untied")
MAXOUT_RECIPES = ("maxout", "maxout-sicnn")


@dataclass(frozen=True)
class Training:
    data: str
    model: str
    """The recipe, with any setting that tells two runs of it apart."""
    flags: str
    seed: int | None = None
    """Only where it is part of the name."""
    start_from: str | None = None

    @property
    def name(self) -> str:
        return f"{self.data}-{self.model}" + ("" if self.seed is None else f"-{self.seed}")


TRAININGS = (
    # The longest first, so that the jobs end at about the same time.
    *(Training("cifar10", name, f"--recipe {name}") for name in ("sfcnn-paper", "lenet5-paper")),
    *(
        Training(
            "cifar10",
            name,
            f"--recipe {name} --protocol center-crops",
            start_from="cifar10-cnn" if name == "sicnn-inc2" else None,
        )
        for name in (*COLUMN_RECIPES, *MAXOUT_RECIPES)
    ),
    *(
        Training("cifar10", name, f"--recipe {name} --protocol center-crops --seed {seed}", seed)
        for name in ("sicnn", "cnn")
        for seed in SEEDS[1:]
    ),
    *(
        Training("cifar10", f"sfcnn-{rule}", f"--recipe sfcnn --gradient {rule}")
        for rule in ("max", "exact")
    ),
    *(
        Training(data, name, f"--recipe {name} --seed {seed}", seed)
        for name in ("sfcnn", "lenet5")
        for data in CLASS_NAMES
        for seed in SEEDS
    ),
)

ANALYSES = {
    "cifar10-sicnn": "cifar10-cnn",
    "cifar10-sfcnn-0": "cifar10-lenet5-0",
    "cifar10-sfcnn-paper": "cifar10-lenet5-paper",
}
"""Each run that is analysed, and its baseline."""

VOTE, VOTERS = "cifar10-vote", ("cifar10-maxout", "cifar10-sicnn")
SICNN_SCALES = "cifar10-sicnn-scales"
"""SiCNN under the other paper's protocol, for the README's plot."""


def all_steps(sources: Mapping[str, str], runs: Path) -> list[Step]:
    """Every step comes after those that it needs."""
    steps = [_training_step(each, sources[each.data], runs) for each in TRAININGS]
    data = ["--data", sources["cifar10"]]
    for run, baseline in ANALYSES.items():
        words = ["analyze", runs / run, "--baseline", runs / baseline, *data]
        result = runs / run / "analysis/report.html"
        steps.append(Step(f"{run}-analysis", words, result, needs=(run, baseline)))
    scored = runs / SICNN_SCALES
    words = [
        "evaluate",
        runs / "cifar10-sicnn",
        "--protocol",
        "seven-scales",
        "--out",
        scored,
        *data,
    ]
    steps.append(Step(SICNN_SCALES, words, scored / "report.html", needs=("cifar10-sicnn",)))
    words = ["evaluate", *(runs / run for run in VOTERS), "--vote", "--out", runs / VOTE, *data]
    return [*steps, Step(VOTE, words, runs / VOTE / "report.html", needs=VOTERS)]


def _training_step(training: Training, source: str, runs: Path) -> Step:
    folder, first = runs / training.name, training.start_from
    words = [
        *("train", *training.flags.split(), "--no-export", "--resume", "--out", folder),
        *("--data", source, "--class-names", *CLASS_NAMES[training.data].split()),
        *(("--start-from", runs / first) if first else ()),
    ]
    return Step(training.name, words, folder / "report.html", needs=(first,) if first else ())
