"""`make growth`: what a large collection costs, at first and after it has grown by 1%.

Each photo is a mosaic of random crops of one class's photos. They are all different, but share
their sources, so their accuracy means nothing. A run is stopped once it has saved its model, which
leaves out scoring and the export.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from PIL import Image
from tyro.conf import Positional

from app.console import command, parse, print_table
from app.recipes import hub
from app.recipes.scan import SMALL_BACKBONE
from app.runs import Run
from pipelines.records.cache import cache_path
from pipelines.records.cache_folders import cache_parts, size_of
from scaleproof.listing import images_in, subfolders

Step = Literal["photos", "first", "grown"]
_WIDTH, _HEIGHT, _GROWTH = 320, 240, 0.01


@dataclass(frozen=True)
class Flags:
    """Train on each number of photos from an empty cache, add 1%, and train again."""

    sources: Positional[Path]
    """A folder of class folders, such as the flowers."""
    sizes: tuple[int, ...] = (5000, 50_000)
    backbone: str = SMALL_BACKBONE
    image_size: int = 128
    steps: tuple[Step, ...] = ("photos", "first", "grown")
    work: Path = Path("runs/growth")
    """For the photos, which take 25 kB each, and the caches."""
    results: Path = Path("docs/results/growth.csv")


def save_photos(sources: Path, folder: Path, numbers: range) -> None:
    names = [each.name for each in subfolders(sources)]
    classes = [
        [Image.open(sources / name / file).convert("RGB") for file in images_in(sources / name)]
        for name in names
    ]

    def save(number: int) -> None:
        random, photo = np.random.default_rng(number), Image.new("RGB", (_WIDTH, _HEIGHT))
        own, tile = classes[number % len(names)], (_WIDTH // 2, _HEIGHT // 2)
        for corner in ((0, 0), (tile[0], 0), (0, tile[1]), tile):
            source = own[random.integers(len(own))]
            size = random.uniform(0.4, 0.9) * np.array(source.size)
            start = random.random(2) * (source.size - size)
            photo.paste(source.resize(tile, box=(*start, *start + size)), corner)
        photo.save(folder / names[number % len(names)] / f"{number}.jpg", quality=85)

    for name in names:
        (folder / name).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(save, numbers))


def measure(flags: Flags, photos: Path, cache: Path, run: Run) -> dict[str, float]:
    shutil.rmtree(run.folder, ignore_errors=True)
    words = ["--data", photos, "--out", run.folder, "--backbone", flags.backbone]
    words += ["--image-size", flags.image_size, "--no-export"]
    environment = os.environ | {"SCALEPROOF_CACHE": str(cache)}
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "app.train", *map(str, words)], env=environment)
    while not run.model_path.exists():
        if child.poll() is not None:
            raise SystemExit(child.returncode)
        time.sleep(0.1)
    seconds = time.perf_counter() - began
    child.kill()
    usage = os.wait4(child.pid, 0)[2]
    kept = size_of(part for part in cache_parts(cache) if part.folder.kind != "backbone")
    return {
        "seconds": round(seconds),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
        "peak_memory_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
        "cache_mb": round(kept / 1e6),
    }


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.growth")
    hub.fetch(flags.backbone)
    for size in flags.sizes:
        photos, cache = (flags.work.absolute() / str(size) / name for name in ("photos", "cache"))
        for step in flags.steps:
            if step == "photos":
                shutil.rmtree(photos, ignore_errors=True)
                save_photos(flags.sources, photos, range(size))
                continue
            if step == "first":
                shutil.rmtree(cache, ignore_errors=True)
                shutil.copytree(cache_path() / "backbones", cache / "backbones")
            else:
                save_photos(flags.sources, photos, range(size, round(size * (1 + _GROWTH))))
            key = {"backbone": flags.backbone, "pixels": flags.image_size, "photos": size}
            figures = measure(flags, photos, cache, Run(photos.with_name(step)))
            table = pd.DataFrame([key | {"run": step} | figures])
            if flags.results.exists():
                table = pd.concat([pd.read_csv(flags.results), table])
            table = table.drop_duplicates([*key, "run"], keep="last").sort_values([*key, "run"])
            table.to_csv(flags.results, index=False)
    if flags.results.exists():
        print_table(pd.read_csv(flags.results).astype(str), "To the trained model")


if __name__ == "__main__":
    main()
