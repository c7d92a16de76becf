"""Measure the data pipeline: `python -m benchmarks.data [--cifar10 FILE.npz] [--size 0.1]`.

Every figure comes from a new process with an empty cache. The arrays and photos are generated in
a temporary folder, which needs about 8 GB at full size.
"""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import tyro
from PIL import Image

CHECKOUT = Path(__file__).parents[1]
Case = Literal["prepare", "input", "photos", "boxes"]
Row = tuple[str, str]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Flags:
    """Time and memory of preparing records and of feeding a training."""

    cifar10: Path | None = None
    """CIFAR-10 as an .npz file. Without it, noise of the same shape stands in."""
    size: float = 1.0
    """Share of the full number of images, for a quick look."""
    cases: tuple[Case, ...] = ("prepare", "input", "photos", "boxes")


def save_arrays(path: Path, count: int) -> Path:
    """Noise in CIFAR-10's shape: `count` training images, and a fifth as many for testing."""
    random = np.random.default_rng(0)
    arrays: dict = {}
    for split, images in (("train", count), ("test", count // 5)):
        arrays[f"x_{split}"] = random.integers(0, 256, (images, 32, 32, 3), dtype=np.uint8)
        arrays[f"y_{split}"] = np.arange(images) % 10
    np.savez(path, **arrays)
    return path


def save_photos(folder: Path, count: int, size_of: Callable[[int], tuple[int, int]]) -> Path:
    """Different JPEGs of smooth colour, in five classes."""

    def save(number: int) -> None:
        width, height = size_of(number)
        coarse = np.random.default_rng(number).integers(0, 256, (height // 6, width // 6, 3), "u1")
        photo = Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)
        photo.save(folder / str(number % 5) / f"{number}.jpg")

    for label in range(5):
        (folder / str(label)).mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(save, range(count)))
    return folder


def run(work: Path, *arguments: object) -> tuple[float, float, str]:
    """Seconds, peak resident megabytes and standard output of a Python command."""
    environment = {**os.environ, "PYTHONPATH": str(CHECKOUT), "TF_CPP_MIN_LOG_LEVEL": "3"}
    with tempfile.TemporaryDirectory(dir=work) as cache:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=environment | {"SCALEPROOF_CACHE": cache},
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(done.stderr)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), done.stdout


def apart(function: Callable[..., Result], *arguments: object) -> Result:
    """Call it in a new process: a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare(work: Path, data: Path, *flags: object) -> tuple[float, float, str]:
    return apart(run, work, "-m", "app.prepare", "--data", data, "--recipe", "sfcnn", *flags)


def measure_prepare(work: Path, flags: Flags) -> list[Row]:
    count = round(50_000 * flags.size)
    small = apart(save_arrays, work / "small.npz", count)
    large = apart(save_arrays, work / "large.npz", 10 * count)
    rows = []
    if flags.cifar10:
        rows.append(("prepare CIFAR-10", f"{prepare(work, flags.cifar10.absolute())[0]:.1f} s"))
    once, tenfold = (prepare(work, data)[0] for data in (small, large))
    return [
        *rows,
        (f"prepare {count * 6 // 5:,} images of 32x32x3", f"{once:.1f} s"),
        (f"prepare {count * 12:,}", f"{tenfold:.1f} s, {tenfold / once:.1f}x"),
    ]


def feed(data: str, size: float) -> None:
    """Prepare records, then draw an epoch inside a graph, as a training does. Prints JSON."""
    import tensorflow as tf

    from pipelines import settings, sources
    from pipelines.records import batches, prepared

    flags = settings.DataSettings(data)
    records = prepared.PreparedData(sources.open_source(flags), flags, (32, 32, 3)).train
    # The limit shrinks with the number of images, so that a quick look streams too.
    limit = round(batches.MEMORY_LIMIT * size)
    cost = {}
    for batch_size in (8, 128):
        epochs = batches.TrainingBatches(
            records, batch_size, (32, 32), 0, settings.Augmentation(), memory_limit=limit
        )

        @tf.function
        def drain(iterator: tf.data.Iterator, steps: int = epochs.steps_per_epoch) -> None:
            for _ in tf.range(steps):
                next(iterator)

        drain(iter(epochs.epoch(0)))
        started = time.process_time()
        drain(iter(epochs.epoch(1)))
        cost[batch_size] = 1e6 * (time.process_time() - started) / records.count
        del epochs
    mode = "in memory" if records.count * 32 * 32 * 3 <= limit else "streamed"
    print(json.dumps({"images": records.count, "mode": mode, "cpu_microseconds": cost}))


def measure_input(work: Path, flags: Flags) -> list[Row]:
    rows = []
    for count in (round(full * flags.size) for full in (50_000, 200_000, 600_000)):
        data = apart(save_arrays, work / "input.npz", count)
        script = f"from benchmarks.data import feed; feed({str(data)!r}, {flags.size})"
        _, peak, output = apart(run, work, "-c", script)
        result = json.loads(output)
        title = f"input, {result['images']:,} images {result['mode']}"
        for batch_size, microseconds in result["cpu_microseconds"].items():
            rows.append((f"{title}, batch {batch_size}", f"{microseconds:.1f} µs of CPU an image"))
        rows.append((f"{title}, peak memory", f"{peak:,.0f} MB"))
    return rows


def small_photo(number: int) -> tuple[int, int]:
    return 64 + number % 33, 48 + number % 17


def large_photo(number: int) -> tuple[int, int]:
    return (4000, 3000) if number % 3 else (3000, 4000)


def measure_photos(work: Path, flags: Flags) -> list[Row]:
    baseline = apart(run, work, "-c", "import tensorflow as tf; tf.zeros(1)")[1]
    rows = [("TensorFlow alone", f"{baseline:,.0f} MB")]
    for kind, full, size_of, side in (
        ("small", 100_000, small_photo, 64),
        ("12-megapixel", 500, large_photo, 224),
    ):
        count = max(round(full * flags.size), 15)
        folder = apart(save_photos, work / kind, count, size_of)
        seconds, peak, _ = prepare(work, folder, "--image-size", side)
        figures = f"{seconds:.0f} s, {peak - baseline:,.0f} MB beyond TensorFlow"
        rows.append((f"prepare {count:,} {kind} photos at {side} pixels", figures))
    return rows


def save_boxes(folder: Path, photos: int) -> Path:
    """A table of five boxes in each photo of 320x240."""
    save_photos(folder, photos, lambda _: (320, 240))
    random, rows = np.random.default_rng(0), ["path,label,xmin,ymin,xmax,ymax"]
    for number in np.repeat(range(photos), 5):
        left, top, side = random.integers((0, 0, 12), (280, 200, 40))
        box = f"{left},{top},{left + side},{top + side}"
        rows.append(f"{number % 5}/{number}.jpg,{random.integers(5)},{box}")
    (folder / "boxes.csv").write_text("\n".join(rows))
    return folder / "boxes.csv"


def measure_boxes(work: Path, flags: Flags) -> list[Row]:
    baseline, rows = apart(run, work, "-c", "import tensorflow as tf; tf.zeros(1)")[1], []
    for photos in (round(full * flags.size) for full in (4_000, 20_000)):
        table = apart(save_boxes, work / str(photos), photos)
        seconds, peak, _ = prepare(work, table, "--recipe", "jitter", "--image-size", 32)
        figures = f"{seconds:.0f} s, {peak - baseline:,.0f} MB beyond TensorFlow"
        rows.append((f"prepare {5 * photos:,} boxes in {photos:,} photos at 32 pixels", figures))
    return rows


def main(flags: Flags) -> None:
    measures = {"prepare": measure_prepare, "input": measure_input, "photos": measure_photos}
    measures["boxes"] = measure_boxes
    for case in flags.cases:
        with tempfile.TemporaryDirectory() as work:
            for title, figures in measures[case](Path(work), flags):
                print(f"| {title} | {figures} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Flags))
