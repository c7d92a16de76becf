"""Memory of a search after 3 trials and after 30: `python -m benchmarks.search_memory`.

It runs the real command on a few noise images, so that the data hides no leak, and adds up the
resident memory of the chief and its worker.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import tyro

from app.tuning.trials import Search

CHECKOUT = Path(__file__).parents[1]


def main(trials: int = 30, early: int = 3) -> None:
    """Print the peak memory over the first `early` trials, and over all `trials`."""
    with tempfile.TemporaryDirectory() as scratch:
        peaks, workers = measure(Path(scratch), trials)
    first = max(peaks[:early])
    print("| Peak resident memory | MB | Ratio |\n|---|---|---|")
    for label, peak in (
        (f"Trials 1 to {early}", first),
        (f"Trial {trials}", peaks[-1]),
        (f"Trials 1 to {trials}", max(peaks)),
    ):
        print(f"| {label} | {peak / 1e6:,.0f} | {peak / first:.2f} |")
    print(f"\nWorker processes used: {workers}")


def measure(scratch: Path, trials: int) -> tuple[list[int], int]:
    """The peak in bytes during each trial, and how many worker processes came and went."""
    images = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), np.uint8)
    np.savez(scratch / "noise.npz", x_train=images, y_train=np.arange(200) % 4)
    folder = Search(scratch / "search")
    flags = f"--data noise.npz --out search --trials {trials} --epochs 1 --no-export".split()
    chief = psutil.Popen(
        [sys.executable, "-m", "app.tune", *flags],
        cwd=scratch,
        env=os.environ | {"SCALEPROOF_CACHE": str(scratch / "cache"), "PYTHONPATH": str(CHECKOUT)},
        stdout=subprocess.DEVNULL,
    )
    peaks, workers, ended = [0] * trials, set(), 0
    try:
        while ended < trials:
            if chief.poll() is not None:
                raise SystemExit(f"The search stopped after {ended} trials.")
            with suppress(psutil.NoSuchProcess):
                children = chief.children()
                memory = sum(process.memory_info().rss for process in (chief, *children))
                peaks[ended] = max(peaks[ended], memory)
                if folder.exists():
                    workers |= {child.pid for child in children}
            time.sleep(0.05)
            if folder.exists():
                ended = sum(trial.is_over for trial in folder.manifest().trials)
    finally:
        with suppress(psutil.NoSuchProcess):
            chief.kill()  # retraining is no part of the measure
        chief.wait()
    return peaks, len(workers)


if __name__ == "__main__":
    tyro.cli(main)
