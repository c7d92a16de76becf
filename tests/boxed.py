"""Photos with boxes, and a `robust` run on a tiny backbone that has learned from them."""

import keras
import numpy as np
from filelock import FileLock
from PIL import Image

from app import train
from app.runs import Run
from tests.scenery import photo

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0)}


def square_photo(seed, colour, height=120, width=180, side=22):
    """A dim photo with one bright square, and that square's box in pixels."""
    random = np.random.default_rng(seed)
    top, left = (int(random.uniform(0.25, 0.75) * (length - side)) for length in (height, width))
    pixels = np.array(photo(seed, height, width)) // 2
    pixels[top : top + side, left : left + side] = colour
    return pixels, (left, top, left + side, top + side)


def save_boxes(folder, count):
    rows = ["path,label,xmin,ymin,xmax,ymax"]
    for seed in range(count):
        name = list(COLOURS)[seed % 2]
        pixels, box = square_photo(seed, COLOURS[name])
        Image.fromarray(pixels).save(folder / f"{seed}.png", compress_level=1)
        rows.append(",".join(map(str, (f"{seed}.png", name, *box))))
    (folder / "boxes.csv").write_text("\n".join(rows))
    return folder / "boxes.csv"


def boxed_run(shared_folder):
    """Trained and exported once for all tests. Copy its folder before changing it."""
    folder = shared_folder / "boxed"
    with FileLock(shared_folder / "boxed.lock"):
        if not folder.exists():
            folder.mkdir()
            keras.utils.set_random_seed(0)
            layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 4, 4)]
            keras.Sequential([keras.Input((None, None, 3)), *layers]).save(folder / "tiny.keras")
            flags = "--recipe robust --fine-tune 0 --image-size 32 --fit pad --epochs 15"
            flags += " --batch-size 8 --learning-rate 0.01 --scout-widths 8 --no-scan"
            paths = ["--backbone", folder / "tiny.keras", "--data", save_boxes(folder, 30)]
            paths += ["--out", folder / "run", "--export-to", folder / "exports"]
            train.main([*flags.split(), *map(str, paths)])
    return Run.open(folder / "run")
