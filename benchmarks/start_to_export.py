"""A folder of photos with no flags, from the command's start to its export."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from app.recipes.hub import fetch, pinned_folder
from app.recipes.presets import DEFAULT_BACKBONE
from app.recipes.scan import SMALL_BACKBONE

_CHECKOUT = Path(__file__).parents[1]
_SPLITS = (0, 1, 2)


def rows(photos: Path) -> Iterator[dict[str, float]]:
    for split in _SPLITS:
        yield {"split": split} | _timed(photos, ["--split-seed", str(split)])


def _timed(photos: Path, flags: list[str]) -> dict[str, float]:
    """The cache starts with only the backbones, so that no download is timed."""
    with TemporaryDirectory() as work:
        for backbone in (DEFAULT_BACKBONE, SMALL_BACKBONE):
            fetch(backbone)
            pinned = pinned_folder(backbone)
            shutil.copytree(pinned, Path(work, "cache", *pinned.parts[-2:]))
        command = [sys.executable, "-m", "app.train", "--data", photos.absolute(), "--out", "run"]
        own = {"PYTHONPATH": str(_CHECKOUT), "SCALEPROOF_CACHE": "cache"}
        started = time.perf_counter()
        subprocess.run(
            [*command, *flags], cwd=work, env=os.environ | own, stdout=sys.stderr, check=True
        )
        seconds = time.perf_counter() - started
        accuracy = pd.read_csv(Path(work, "run/scales.csv"), index_col="scale")["accuracy"]
    return {"seconds": round(seconds), "unscaled": accuracy["100"], "all_scales": accuracy["all"]}
