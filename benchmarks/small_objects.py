"""`make small-objects`: the scan against its rivals, on photos with one label each."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from tyro.conf import Positional

from app.console import command, parse, print_table
from scaleproof.tensorflow_setup import load_tensorflow


@dataclass(frozen=True)
class Flags:
    """Train and score these entries, and put their rows into the table of results."""

    track: Positional[Path]
    """A folder as docs/small-objects.md describes it. Its name is the track's."""
    entries: tuple[str, ...] = ()
    """The default is all of them. Each needs the run of `default` with the same seed."""
    seeds: tuple[int, ...] = (0,)
    runs: Path = Path("runs/small-objects")
    results: Path = Path("docs/results/small-objects.csv")
    picture: str | None = None
    """Also draw the default's deciding window in a photo of this class, beside the results."""


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.small_objects")
    load_tensorflow()
    from benchmarks.scan_race.entries import ENTRIES, Track, measured
    from benchmarks.scan_race.picture import draw_deciding_window

    for seed in flags.seeds:
        track = Track(flags.track.absolute(), flags.runs, seed)
        for entry in flags.entries or ENTRIES:
            key = {"track": track.folder.name, "entry": entry, "seed": seed}
            row = pd.DataFrame([key | measured(track, entry)]).round(4)
            table = pd.concat([pd.read_csv(flags.results), row]) if flags.results.exists() else row
            table = table.drop_duplicates([*key], keep="last").sort_values([*key])
            table.to_csv(flags.results, index=False)
    if flags.picture:
        path = flags.results.with_name("deciding-window.jpg")
        run = track.run("default").folder
        draw_deciding_window(run, track.folder / "labels", flags.picture, path)
    print_table(table.astype(str), "Test photos")


if __name__ == "__main__":
    main()
