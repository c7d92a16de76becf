"""The tracks of the race in real scenes, and the tables of images that two of them train on."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.sources.source import SPLITS
from pipelines.splits.assignment import Splits
from pipelines.views import scenes

COCO_CLASSES = (
    *("backpack", "banana", "baseball glove", "bench", "boat", "book", "bottle", "bowl", "car"),
    *("cell phone", "chair", "cup", "frisbee", "handbag", "kite", "skateboard", "surfboard"),
    *("tennis racket", "tie", "traffic light", "umbrella"),
)
RECIPES = ("robust", "jitter")


@dataclass(frozen=True)
class Track:
    """What is scored, and what each recipe is trained on."""

    data: str
    title: str
    trained_on: str
    flags: str = ""
    jitter_flags: str = "--views 5"
    """Without boxes `robust` stores its second looks too, so `jitter` gets a view more."""

    def flags_of(self, recipe: str, seed: int) -> str:
        own = self.jitter_flags if recipe == "jitter" else ""
        if self.flags != _SCRATCH:  # as in the published runs
            own = own or "--views 4" + " --no-skip-second-look" * (recipe == "robust")
        return " ".join(f"--recipe {recipe} --mirror {self.flags} {own} --seed {seed}".split())


_SCRATCH = "--backbone none --image-size 64 --epochs 60 --batch-size 32"
TRACKS = {
    "coco": Track("coco", "COCO", "Boxes", jitter_flags=""),
    "coco-close-ups": Track("coco", "COCO", "Close-ups", "--close-ups"),
    "coco-wide": Track("coco", "COCO", "Wide windows"),
    "coco-wide-tuned": Track(
        "coco", "COCO", "Wide windows, tuned rival", jitter_flags="--views 5 --zoom 0.5 3"
    ),
    "aquarium": Track("aquarium", "Aquarium", "Boxes", jitter_flags=""),
    "aquarium-close-ups": Track("aquarium", "Aquarium", "Close-ups", "--close-ups"),
    "kth-tips": Track("kth-tips", "KTH-TIPS", "DINOv2"),
    "kth-tips-scratch": Track("kth-tips", "KTH-TIPS", "From scratch", _SCRATCH, jitter_flags=""),
}


def distances_table(folder: Path, path: Path) -> Path:
    """KTH-TIPS, with distances 4 to 6 for training and the other six for testing."""
    rows = []
    for file in sorted(folder.absolute().glob("*/*")):
        if found := re.search(r"scale_(\d)", file.name):
            split = "train" if found[1] in "456" else "test"
            rows.append((file, file.parent.name, split, found[1]))
    pd.DataFrame(rows, columns=["path", "label", "split", "distance"]).to_csv(path, index=False)
    return path


def wide_table(settings: DataSettings, path: Path) -> Path:
    """Photos as a user without boxes has them: one window an object, in that object's own split.

    Its scale is drawn from 25% to 50%, and it is cut off where the photo ends.
    """
    if path.exists():
        return path
    source, random, rows = open_source(settings), np.random.default_rng(0), []
    (folder := path.with_suffix("")).mkdir(exist_ok=True)
    for split in SPLITS:
        for digest, objects in Splits(source, settings).rows(split).groupby("digest"):
            photo = source.load(objects.index[0], 3)
            for at, label in objects["label"].items():
                window = scenes.windows(objects.loc[[at]], 0.25 * 2 ** random.random())
                left, top, right, bottom = window[0].clip(min=0)
                file = folder.absolute() / f"{at}.png"
                Image.fromarray(photo[top:bottom, left:right]).save(file, compress_level=1)
                rows.append((file, source.class_names[label], split, digest))
    pd.DataFrame(rows, columns=["path", "label", "split", "group"]).to_csv(path, index=False)
    return path
