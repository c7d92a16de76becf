"""Store what a release writes, for `test_stored.py`. Run it with that release on the path:

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make_fixtures.py tests/released/v1.zip
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SMALL = "--data photos/labels.csv --image-size 16 --batch-size 8 --precision float32 --widths 4 8"
ROBUST = f"{SMALL} --recipe robust --scout-widths 4 4 4 --scout-images 640"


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


def run(folder, words, until=None):
    process = subprocess.Popen([sys.executable, "-m", "app", *words.split()], cwd=folder)
    while until and not until():
        assert process.poll() is None, "It ended before it could be killed."
        time.sleep(0.005)
    if until:
        process.kill()
    assert process.wait() == (-9 if until else 0)


def completed_trials(search):
    trials = json.loads(search.read_text())["trials"] if search.exists() else []
    return sum(trial["status"] == "completed" for trial in trials)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_photos(root / "photos")
        run(root, f"train {ROBUST} --epochs 12 --out runs/finished")
        history, search = root / "runs/killed/history.csv", root / "runs/search/search.json"
        run(root, f"train {ROBUST} --epochs 12 --out runs/killed", history.exists)
        words = f"tune {SMALL} --recipe cnn --epochs 2 --trials 3 --out runs/search"
        run(root, words, lambda: completed_trials(search) == 2)
        time.sleep(1)  # the search's worker follows its chief
        for plot in root.glob("runs/*/*.png"):
            plot.unlink()
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", root)
