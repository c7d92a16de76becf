"""The benchmarks: training images, and held-out images under each protocol and at each size."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from benchmarks.one_size import digits
from benchmarks.one_size.views import viewed
from pipelines.views.protocols import PROTOCOLS

Split = Literal["validation", "test"]

STIR_TRAINING_SIZES = {
    "stir-small": range(17, 33),
    "stir-middle": range(33, 49),
    "stir-large": range(49, 65),
}
LARGE_TRAINING_SCALE = 2.0
_VALIDATION_IMAGES = {"fashion": 6000, "cifar10": 5000}
PROTOCOL_NAMES = ("seven-scales", "seven-scales-mirror", "seven-scales-smear", "center-crops")


class Scaled(NamedTuple):
    """Held-out images at one size."""

    protocol: str
    scale: int
    """A percentage or, for STIR, the digit's size in pixels."""
    images: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Benchmark:
    """Images are uint8 (n, side, side, channels)."""

    images: np.ndarray
    labels: np.ndarray
    held_out: list[Scaled]


def load(folder: Path, name: str, split: Split, sampled: bool = False) -> Benchmark:
    """`folder` has fashion.npz, cifar10.npz, mnist.npz and mnist-scale.npz.

    If `sampled`, protocols other than `seven-scales` have only 1,000 images, MNIST Large Scale has
    every fifth, and STIR only the sizes that training lacks.
    """
    if name in _VALIDATION_IMAGES:
        images, labels = _read(folder / f"{name}.npz", "train")
        count = _VALIDATION_IMAGES[name]
        held = images[:count], labels[:count]
        held = _read(folder / f"{name}.npz", "test") if split == "test" else held
        return Benchmark(images[count:], labels[count:], list(_under_protocols(*held, sampled)))
    if name == "mnist-scale":
        held = _read(folder / "mnist-scale.npz", "test" if split == "test" else "val")
        return Benchmark(*_read(folder / "mnist-scale.npz", "train"), [Scaled("mixed", 100, *held)])
    if name == "mnist-large-scale":
        return _large_scale(folder / "mnist.npz", split, sampled)
    return _stir(folder / "mnist.npz", STIR_TRAINING_SIZES[name], split, sampled)


def _read(file: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(file) as arrays:
        images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
    return images.reshape(*images.shape[:3], -1), labels.ravel().astype(np.int32)


def _under_protocols(images: np.ndarray, labels: np.ndarray, sampled: bool) -> Iterator[Scaled]:
    for name in PROTOCOL_NAMES:
        count = 1000 if sampled and name != "seven-scales" else None
        for view in PROTOCOLS[name].views:
            shown = viewed(images[:count], images.shape[1], view)
            yield Scaled(name, view.scale, shown, labels[:count])


def _large_scale(file: Path, split: Split, sampled: bool) -> Benchmark:
    images, labels = _read(file, "train")
    held, truth = _read(file, "test") if split == "test" else (images[50_000:], labels[50_000:])
    held, truth = (held[::5], truth[::5]) if sampled else (held, truth)
    sizes = [
        Scaled("sizes", round(100 * scale), digits.large_scale(held, scale), truth)
        for scale in digits.LARGE_SCALES
    ]
    return Benchmark(
        digits.large_scale(images[:50_000], LARGE_TRAINING_SCALE), labels[:50_000], sizes
    )


def _stir(file: Path, training_sizes: range, split: Split, sampled: bool) -> Benchmark:
    def at(size: int, mnist: tuple[np.ndarray, ...], block: int, draw: int) -> Scaled:
        rows = digits.stir_rows(mnist[1], block)
        random = np.random.default_rng([draw, size])
        corners = random.integers(0, digits.STIR_SIDE - size + 1, (len(rows), 2))
        protocol = "training-sizes" if size in training_sizes else "other-sizes"
        return Scaled(protocol, size, digits.stir(mnist[0][rows], size, corners), mnist[1][rows])

    train = _read(file, "train")
    held = (_read(file, "test"), 0, 2) if split == "test" else (train, 1, 1)
    parts = [at(size, train, 0, 0) for size in training_sizes]
    return Benchmark(
        np.concatenate([part.images for part in parts]),
        np.concatenate([part.labels for part in parts]),
        [at(size, *held) for size in digits.STIR_SIZES if not (sampled and size in training_sizes)],
    )
