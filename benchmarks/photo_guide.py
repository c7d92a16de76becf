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

_CHECKOUT = Path(__file__).parents[1]
_RESNET = "hf://timm/resnet18.a1_in1k"
_SPLITS = (0, 1, 2)


def rows(photos: Path, earlier: Path | None) -> Iterator[dict[str, object]]:
    """One for each split, and one for the photo guide of release 0.4.0, if `earlier` holds it."""
    for split in _SPLITS:
        flags = ["--split-seed", str(split)]
        yield {"command": "no flags", "split": split} | _timed(photos, _CHECKOUT, flags)
    if earlier:
        flags = ["--recipe", "robust", "--backbone", _RESNET]
        yield {"command": "0.4.0's guide", "split": 0} | _timed(photos, earlier, flags)


def _timed(photos: Path, checkout: Path, flags: list[str]) -> dict[str, float]:
    """The cache starts with the backbones alone, so no download is timed and nothing else saved."""
    with TemporaryDirectory() as work:
        for backbone in (DEFAULT_BACKBONE, _RESNET):
            fetch(backbone)
            pinned = pinned_folder(backbone)
            shutil.copytree(pinned, Path(work, "cache", *pinned.parts[-2:]))
        command = [sys.executable, "-m", "app.train", "--data", photos.absolute(), "--out", "run"]
        own = {"PYTHONPATH": str(checkout.absolute()), "SCALEPROOF_CACHE": "cache"}
        started = time.perf_counter()
        subprocess.run(
            [*command, *flags], cwd=work, env=os.environ | own, stdout=sys.stderr, check=True
        )
        seconds = time.perf_counter() - started
        accuracy = pd.read_csv(Path(work, "run/scales.csv"), index_col="scale")["accuracy"]
    return {"seconds": round(seconds), "unscaled": accuracy["100"], "all_scales": accuracy["all"]}
