"""Store what a release writes, for `test_stored.py`. Run it with that release on the path:

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make_fixtures.py tests/released/v4.zip

The archive's name gives the format. Releases 0.4, 0.5, 0.6 and 0.7 stored formats 1 to 4.
"""

import json
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file

_PHOTOS, _LABELS = "--data photos/labels.csv", "--data scenes/labels.csv"
_BOXES = "--data scenes/boxes.csv --no-export"
_SMALL = "--batch-size 8 --precision float32"
_SCRATCH = f"{_SMALL} --image-size 16 --widths 4 8"
_THUMBNAIL_SCOUT = "--recipe robust --epochs 12 --scout-widths 4 4 4 --scout-images 640"
_FINE_TUNED = f"{_SMALL} --image-size 16 --backbone backbone.keras --learning-rate 0.01"
_FROZEN = (
    f"{_SMALL} --recipe robust --image-size 32 --backbone dinov2 --fine-tune 0 --views 3 "
    "--epochs 30 --learning-rate 0.01"
)
_ON_FEATURES = {"finished": f"{_LABELS} {_FROZEN}", "boxes": f"{_BOXES} {_FROZEN} --scout-widths 8"}
RUNS = {
    1: {"finished": f"{_PHOTOS} {_SCRATCH} {_THUMBNAIL_SCOUT}"},
    2: {
        "finished": f"{_PHOTOS} {_FINE_TUNED} {_THUMBNAIL_SCOUT}",
        "boxes": f"{_BOXES} {_FINE_TUNED} {_THUMBNAIL_SCOUT}",
    },
    3: _ON_FEATURES,
    4: _ON_FEATURES | {"scratch": f"{_PHOTOS} {_SCRATCH} {_THUMBNAIL_SCOUT}"},
}
"""The flags of each format's finished runs."""
SEARCH = f"{_PHOTOS} {_SCRATCH} --recipe cnn --epochs 2 --trials 3"
_KILLED_AFTER = {1: 1, 2: 1, 3: 9, 4: 12}
"""Epochs. The killed run repeats `finished`. On stored features, second looks begin after 10."""


def write_photos(folder):
    """Wide, with near copies and with groups that differ in case, which releases split unalike."""
    random = np.random.default_rng(0)
    rows = ["path,label,group"]
    folder.mkdir()
    for channel, label in enumerate(("red", "green", "blue")):
        for number in range(16):
            if number % 4 != 1:
                blobs = random.integers(0, 130, (6, 8, 3), dtype=np.uint8)
                blobs[..., channel] += 100
            photo = Image.fromarray(blobs + np.uint8(number % 4)).resize((48, 36), Image.BICUBIC)
            photo.save(folder / f"{label}-{number}.png")
            group = f"{'dD'[number % 2]}ay-{label}-{number // 2}" if number >= 12 else ""
            rows.append(f"{label}-{number}.png,{label},{group}")
    (folder / "labels.csv").write_text("\n".join([*rows, ""]))


def write_scenes(folder):
    """Dim photos with one small, bright square each, in a table of boxes and one of labels."""
    random = np.random.default_rng(1)
    rows = [("path", "label", "xmin", "ymin", "xmax", "ymax")]
    folder.mkdir()
    for number in range(48):
        blobs = Image.fromarray(random.integers(0, 120, (6, 8, 3), dtype=np.uint8))
        photo, label = blobs.resize((192, 144), Image.NEAREST), ("red", "blue")[number % 2]
        left, top = random.integers(20, (140, 92)).tolist()
        photo.paste(label, box := (left, top, left + 32, top + 32))
        photo.save(folder / f"{number}.png")
        rows.append((f"{number}.png", label, *map(str, box)))
    for name, columns in (("boxes", 6), ("labels", 2)):
        (folder / f"{name}.csv").write_text("".join(f"{','.join(row[:columns])}\n" for row in rows))


def write_backbone(root, version):
    """A DINOv2 with random weights. Format 2 had no transformers, so it gets a convolution."""
    if version > 2:
        checkpoints = Path(__file__).parents[1] / "app/models/publishers/checkpoints.py"
        runpy.run_path(checkpoints)["checkpoint"]("dinov2", root / "dinov2")
        weights = load_file(path := root / "dinov2/model.safetensors")
        # Otherwise the biases make all tokens alike, and every box is the whole image.
        weights["embeddings.patch_embeddings.projection.weight"] *= 200
        save_file(weights, path)
        return
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 4, 4, activation="relu")]
    layers += [keras.layers.Conv2D(8, 1) for _ in range(2)]
    keras.Sequential([keras.Input((None, None, 3)), *layers]).save(root / "backbone.keras")


def run(folder, words, until=None):
    process = subprocess.Popen([sys.executable, "-m", "app", *words.split()], cwd=folder)
    while until and not until():
        assert process.poll() is None, "It ended before it could be killed."
        time.sleep(0.005)
    if until:
        process.kill()
    assert process.wait() == (-9 if until else 0)


def has_epochs(history, count):
    return history.exists() and len(history.read_text().splitlines()) > count


def has_trials(search, count):
    if not search.exists():
        return False
    trials = json.loads(search.read_text())["trials"]
    return sum(trial["status"] == "completed" for trial in trials) == count


def write_archive(archive, root):
    version = int(archive.stem.removeprefix("v"))
    write_photos(root / "photos")
    if version > 1:
        write_scenes(root / "scenes")
        write_backbone(root, version)
    for name, flags in RUNS[version].items():
        run(root, f"train {flags} --out runs/{name}")
    until = partial(has_epochs, root / "runs/killed/history.csv", _KILLED_AFTER[version])
    run(root, f"train {RUNS[version]['finished']} --out runs/killed", until)
    # Trials are stored alike in every format, so the later searches keep only their settings.
    until = partial(has_trials, root / "runs/search/search.json", 2 if version == 1 else 0)
    run(root, f"tune {SEARCH} --out runs/search", until)
    time.sleep(1)  # the search's worker exits once its chief has gone
    for picture in (*root.glob("runs/*/*.png"), *root.glob("runs/*/report.html")):
        picture.unlink()
    shutil.make_archive(archive.with_suffix(""), "zip", root)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(sys.argv[1]), Path(scratch))
