"""`make objects`: the default recipe on data with boxes, scored on its whole test photos."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from tyro.conf import Positional

import scaleproof
from app.console import command, parse, print_table
from app.runs import Run

_COLUMNS = ["photos", "objects", "threshold", "recall", "false_alarms", "ap50", "ap50_low"]
_COLUMNS += ["ap50_high", "ap50_small", "ap50_95", "label_accuracy"]
_TIMED_PHOTOS = 100


@dataclass(frozen=True)
class Flags:
    """Train with the defaults, and put the run's row into the table of results."""

    name: Positional[str]
    data: Positional[Path]
    seed: int = 0
    classes: tuple[str, ...] = ()
    """Keep only these, as for COCO."""
    runs: Path = Path("runs/objects")
    """A run that is finished there is not trained again."""
    results: Path = Path("docs/results/objects.csv")
    time: bool = False
    """Also record the time to the export, and its photos a second. Use an idle machine."""


def photos_per_second(run: Run, data: Path) -> float:
    """`Model.objects` on the files of test photos, decoding included."""
    sources = pd.read_csv(run.folder / "photo_labels.csv")["source"][:_TIMED_PHOTOS]
    model, files = scaleproof.load(run.folder), [data / source for source in sources]
    model.objects(files[:4])
    began = time.perf_counter()
    model.objects(files)
    return len(files) / (time.perf_counter() - began)


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.objects")
    run, key = (
        Run(flags.runs / f"{flags.name}-{flags.seed}"),
        {"data": flags.name, "seed": flags.seed},
    )
    times: dict[str, float] = {}
    if not run.is_finished():
        words = ["--data", flags.data, "--seed", flags.seed, "--out", run.folder, "--resume"]
        words += ["--export-to", flags.runs / "exports"]
        words += ["--classes", *flags.classes] if flags.classes else []
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "app.train", *map(str, words)], check=True)
        times["seconds_to_export"] = round(time.perf_counter() - began)
    if flags.time:
        times["photos_per_second"] = round(photos_per_second(run, flags.data), 1)
    scales = run.scales().query("scale == 'all'").set_index("protocol")["accuracy"]
    scores = {"given_boxes": scales.get("unscaled"), "scenes": scales.get("scenes")}
    whole = pd.read_csv(run.folder / "objects.csv").iloc[0][_COLUMNS].to_dict()
    row = pd.DataFrame([key | whole | scores | (times if flags.time else {})]).round(4)
    table = pd.concat([pd.read_csv(flags.results), row]) if flags.results.exists() else row
    table = table.drop_duplicates([*key], keep="last").sort_values([*key])
    table.to_csv(flags.results, index=False)
    print_table(table.astype(str), "Whole test photos")


if __name__ == "__main__":
    main()
