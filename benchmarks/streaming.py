"""`predict` on many files: its memory, and the overhead of Ray.

    python -m benchmarks.streaming memory MODEL
    unshare -rn sh -c 'ip link set lo up && python -m benchmarks.streaming cluster MODEL PHOTOS'

`training PHOTOS` runs in such a namespace too, with the backbone downloaded beforehand.
Each figure is from the real command, in a new process.
"""

import hashlib
import io
import os
import subprocess
import sys
import time
from contextlib import chdir, nullcontext
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import tyro
from PIL import Image

from benchmarks.two_nodes import two_nodes
from scaleproof.listing import files_below, images_in, is_image, subfolders

_LINKS_PER_FILE = 1000


def memory(model: Path, /, counts: tuple[int, ...] = (10_000, 100_000, 1_000_000)) -> None:
    """Tiny files in one folder. One in a hundred is blank, and one in a hundred unreadable."""
    noise = np.random.default_rng(0).integers(0, 256, (98, 28, 28), np.uint8)
    contents = [b"damaged", *map(_png, [0 * noise[0], *noise])]
    print("| Files | Rows | Peak memory, MB | CPU seconds | Journal, MB |\n|---|---|---|---|---|")
    for count in counts:
        with TemporaryDirectory() as scratch:
            (folder := Path(scratch, "files")).mkdir()
            for at in range(count):
                file, first = folder / f"{at:08}.png", at - at % (100 * _LINKS_PER_FILE) + at % 100
                if at == first:
                    file.write_bytes(contents[at % 100])
                else:
                    file.hardlink_to(folder / f"{first:08}.png")
            _, cpu, peak = _predict(model, folder, out := Path(scratch, "rows.csv"))
            with out.open() as lines:
                rows = sum(1 for _ in lines) - 1
            journal = Path(f"{out}.progress").stat().st_size / 1e6
            print(f"| {count:,} | {rows:,} | {peak:.0f} | {cpu:.0f} | {journal:.0f} |", flush=True)


def cluster(model: Path, photos: Path, /, counts: tuple[int, ...] = (128, 512)) -> None:
    """One process on two cores, against two nodes of one core each. Ray's start is not timed."""
    files = [photos.absolute() / name for name in files_below(photos) if is_image(name)]
    print(
        "| Photos | Alone, s | On Ray, s | CPU seconds of the command on Ray | Rows that differ |"
    )
    print("|---|---|---|---|---|")
    for count in counts:
        with TemporaryDirectory() as scratch:
            (folder := Path(scratch, "files")).mkdir()
            for at, file in enumerate(islice(cycle(files), count)):
                (folder / f"{at:08}{file.suffix}").symlink_to(file)
            outs = Path(scratch, "alone.csv"), Path(scratch, "ray.csv")
            alone, *_ = _predict(model, folder, outs[0])
            with two_nodes() as address:
                on_ray, cpu, _ = _predict(model, folder, outs[1], "--cluster", address)
            pairs = zip(*(out.read_text().splitlines() for out in outs), strict=True)
            differing = sum(one != other for one, other in pairs)
            print(
                f"| {count:,} | {alone:.1f} | {on_ray:.1f} | {cpu:.1f} | {differing} |", flush=True
            )


def training(photos: Path, /, per_class: int = 20, on_ray: bool = False) -> None:
    """The default recipe with an empty cache, on the first photos of each class folder."""
    photos = photos.absolute()
    with TemporaryDirectory() as scratch, chdir(scratch):
        for folder in subfolders(photos):
            Path("photos", folder.name).mkdir(parents=True)
            for name in images_in(folder)[:per_class]:
                Path("photos", folder.name, name).symlink_to(folder / name)

        os.environ["SCALEPROOF_CACHE"] = f"{scratch}/cache"
        with two_nodes() if on_ray else nullcontext() as address:
            flags = ["--cluster", address] if address else []
            seconds, *_ = _timed("train", "--data", "photos", "--no-export", "--out", "run", *flags)
        digest = hashlib.sha256(Path("run/predictions.csv").read_bytes()).hexdigest()
    print(f"{seconds:.0f} s. The digest of predictions.csv is {digest[:12]}.")


def _predict(model: Path, folder: Path, out: Path, *flags: str) -> tuple[float, float, float]:
    return _timed("predict", model, folder, "--out", out, *flags)


def _timed(command: str, *flags: str | Path) -> tuple[float, float, float]:
    """Its seconds, CPU seconds and peak megabytes."""
    started = time.perf_counter()
    with TemporaryFile() as log:
        arguments = [sys.executable, "-m", f"app.{command}", *flags]
        with subprocess.Popen(arguments, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        log.seek(max(log.tell() - 2000, 0))
        if status and b"Could not classify" not in (said := log.read()):
            raise SystemExit(said.decode(errors="replace"))
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024e-6


def _png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {"memory": memory, "cluster": cluster, "training": training}
    )
