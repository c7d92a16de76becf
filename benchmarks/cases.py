"""What `speed.py` times, and what its contenders are given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

CLASSES = 10
PIXEL_MEAN, PIXEL_STD = 127.5, 64.0

Weights = list[np.ndarray]
"""Kernels and biases in turn, in Keras's layout."""


@dataclass(frozen=True)
class Case:
    network: Literal["sfcnn", "sicnn", "pyramid"]
    """`sicnn` has the paper's 64 filters a layer. `pyramid` is the SFC layer with a linear head."""
    work: Literal["train", "export"]
    batch_size: int
    size: int = 32
    precision: Literal["float32", "bfloat16"] = "float32"
    rivals_batch_size: int | None = None
    """Fewer images for the rivals, where the whole batch would take them minutes a step."""

    @property
    def name(self) -> str:
        return f"{self.network}-{self.work}-{self.size}px-batch{self.batch_size}-{self.precision}"

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        images = random.integers(0, 256, (self.batch_size, self.size, self.size, 3), np.uint8)
        return images, random.integers(0, CLASSES, self.batch_size)


@dataclass(frozen=True)
class Contender:
    probabilities: np.ndarray
    """For the case's batch, before any training."""
    run: Callable[[], object]
    """Training steps or a prediction, finished when it returns."""
    steps: int = 1
    """How many each call takes."""


CASES = (
    Case("sfcnn", "train", 128),
    Case("sfcnn", "train", 8),
    Case("sicnn", "train", 128),
    Case("sicnn", "train", 128, precision="bfloat16"),
    Case("sfcnn", "export", 1),
    Case("sfcnn", "export", 128),
    Case("sicnn", "export", 1),
    Case("sicnn", "export", 128),
    Case("pyramid", "train", 32, size=128),
    Case("pyramid", "train", 32, size=224, rivals_batch_size=2),
)
