"""`make scenes`: `robust` against `jitter`, in real scenes and at real distances."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from app.console import command, parse
from benchmarks.experiments.runner import ONE_THREAD
from benchmarks.scene_race.entries import folder_of, run_entry
from benchmarks.scene_race.tracks import (
    COCO_CLASSES,
    RECIPES,
    TRACKS,
    distances_table,
    wide_table,
)
from pipelines.settings import DataSettings


@dataclass(frozen=True)
class Flags:
    """Train what has not finished, and rewrite the results of the data sets that are given."""

    coco: Path | None = None
    """COCO's photos and boxes."""
    aquarium: Path | None = None
    """Roboflow's aquarium export."""
    kth_tips: Path | None = None
    """KTH-TIPS's class folders."""
    runs: Path = Path("runs/scenes")
    docs: Path = Path("docs")
    seeds: int = 3
    jobs: int = 2
    """Trainings to run at once, on one thread each."""


def sources(flags: Flags) -> dict[str, tuple[Path, Path]]:
    """For each track whose data is given, what it trains on and what it is scored on."""
    textures = flags.kth_tips and distances_table(flags.kth_tips, flags.runs / "kth-tips.csv")
    given = {"coco": flags.coco, "aquarium": flags.aquarium, "kth-tips": textures}
    found = {name: (path, path) for name, track in TRACKS.items() if (path := given[track.data])}
    if flags.coco:
        settings = DataSettings(str(flags.coco), classes=COCO_CLASSES)
        wide = wide_table(settings, flags.runs / "coco-wide.csv"), flags.coco
        found |= dict.fromkeys(("coco-wide", "coco-wide-tuned"), wide)
    return found


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.scenes")
    flags.runs.mkdir(parents=True, exist_ok=True)
    os.environ.update(ONE_THREAD)
    tracks = sources(flags)
    entries = [(n, r, seed) for seed in range(flags.seeds) for r in RECIPES for n in tracks]
    left = [key for key in entries if not (folder_of(flags.runs, *key) / "facts.json").exists()]
    with ProcessPoolExecutor(flags.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        started = {key: pool.submit(run_entry, *key, *tracks[key[0]], flags.runs) for key in left}
        for key, entry in started.items():
            entry.result()
            print("Finished:", *key, file=sys.stderr, flush=True)

    from benchmarks.results_page import rewrite
    from benchmarks.scene_race.collection import collect
    from benchmarks.scene_race.picture import draw_window

    collect(flags.runs, list(tracks), range(flags.seeds), flags.docs / "results")
    if flags.aquarium:
        answers = folder_of(flags.runs, "aquarium", "robust", 0)
        draw_window(answers, flags.aquarium, flags.docs / "results/aquarium-window.jpg")
    rewrite(flags.docs)


if __name__ == "__main__":
    main()
