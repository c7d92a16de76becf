"""`make simple-models`: the default for photos against simple baselines, and on small data."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from app.console import command, parse, print_table
from scaleproof.tensorflow_setup import load_tensorflow


@dataclass(frozen=True)
class Flags:
    """Train the default on each data set that is given, and put its rows into the results."""

    flowers: Path | None = None
    """Class folders."""
    kth_tips: Path | None = None
    """Class folders."""
    signs: Path | None = None
    """GTSDB's boxes, as docs/small-objects.md describes them. Their crops become class folders."""
    road_signs: Path | None = None
    """Boxes, whose crops become class folders."""
    mnist: Path | None = None
    """An .npz file, of which 2,000 training images become class folders."""
    cifar10: Path | None = None
    """Likewise."""
    few_flowers: Path | None = None
    """Class folders, from which to draw five photos a class."""
    draws: int = 10
    new_flower: Path | None = None
    """Class folders, whose last class is added to a run on the others."""
    new_flower_draws: int = 2
    """Of the five photos of each old class."""
    start_from: Path | None = None
    """That run, if another release has trained it on data/four-classes in --runs."""
    runs: Path = Path("runs/simple-models")
    results: Path = Path("docs/results")


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.simple_models")
    load_tensorflow()
    from benchmarks.simple_race.folders import crops, laid_out, sample
    from benchmarks.simple_race.tasks import Race

    race, record = Race(flags.runs), partial(_record, flags.results)
    layouts = {"signs": crops, "road-signs": crops, "mnist": sample, "cifar10": sample}
    for name in ("flowers", "kth-tips", *layouts):
        if folder := getattr(flags, name.replace("-", "_")):
            if name in layouts:
                folder = laid_out(flags.runs / "data" / name, partial(layouts[name], folder))
            rows = [*race.against_baselines(name, folder)]
            rows += [race.every_test_file(name, folder)] if name == "signs" else []
            record("simple-baselines", rows)
    for draw in range(flags.draws if flags.few_flowers else 0):
        record("five-a-class", race.five_a_class(flags.few_flowers, draw))
    for draw in range(flags.new_flower_draws if flags.new_flower else 0):
        record("new-class", [race.new_class(flags.new_flower, draw, flags.start_from)])


def _record(folder: Path, name: str, rows: Iterable[dict]) -> None:
    """They replace earlier rows that have the same first two cells."""
    new, path = pd.DataFrame(rows).round(4), folder / f"{name}.csv"
    table = pd.concat([pd.read_csv(path), new]) if path.exists() else new
    table.drop_duplicates([*table.columns[:2]], keep="last").to_csv(path, index=False)
    print_table(new.astype(str), name)


if __name__ == "__main__":
    main()
