"""Make MNIST-scale: `python -m benchmarks.mnist_scale mnist-scale.npz`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split
from tyro.conf import Positional

from app.console import command, parse
from app.recipes.rules import require
from pipelines.atomic import atomic_file
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.views.protocols import View
from scaleproof.errors import UserError
from scaleproof.tensorflow_setup import load_tensorflow

SIDE, SMALLEST_FACTOR = 28, 0.3
COUNTS = {"train": 10_000, "val": 2_000, "test": 50_000}


@dataclass(frozen=True)
class Flags:
    """Shrink each of MNIST's digits by a random factor, and split them anew."""

    out: Positional[Path]
    """The .npz file to write, for `train --data`."""
    data: str = "tfds:mnist"
    """MNIST, as `train --data` takes it."""
    seed: int = 0
    """Seed for the factors and the splits."""

    def __post_init__(self) -> None:
        require(self.seed >= 0, "seed", self.seed, "0 or more")
        if self.out.suffix != ".npz" or self.out.exists() or not self.out.parent.is_dir():
            raise UserError(f"{self.out} must be a new .npz file in a folder that exists.")


def mnist_scale(digits: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """From uint8 (n, 28, 28, 1) to the arrays of the file. Each split keeps the classes' shares."""
    from pipelines.views.geometry import view_images

    factors = np.random.default_rng(seed).uniform(SMALLEST_FACTOR, 1, len(digits))
    sides, shrunk = np.round(SIDE * factors), np.empty_like(digits)
    for side in np.unique(sides):
        view = View(zoom=float(side) / SIDE)
        shrunk[sides == side] = view_images(digits[sides == side], (SIDE, SIDE), "crop", view)

    arrays, left = {}, np.arange(len(digits))
    for split, count in COUNTS.items():
        rows, left = train_test_split(
            left, train_size=count, stratify=labels[left], random_state=seed
        )
        arrays |= {f"x_{split}": shrunk[rows], f"y_{split}": labels[rows]}
    return arrays


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="python -m benchmarks.mnist_scale")
    load_tensorflow()
    source = open_source(DataSettings(flags.data))
    count = len(source.examples)
    if (count, source.native_size) != (70_000, (SIDE, SIDE)):
        raise UserError(f"{flags.data} is not MNIST, which has 70,000 images of 28x28 pixels.")
    digits = np.stack([source.load(row, 1) for row in range(count)])
    with atomic_file(flags.out) as scratch:
        np.savez(scratch, **mnist_scale(digits, source.examples["label"].to_numpy(), flags.seed))
    print(flags.out)


if __name__ == "__main__":
    main()
