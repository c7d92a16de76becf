"""What `speed.py` times, and what its contenders are given."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

CLASSES = 10
PIXEL_MEAN, PIXEL_STD = 127.5, 64.0

Weights = dict[str, np.ndarray]
"""By Keras's paths, and in its order and layout."""
Rival = Literal["stock", "eager", "compiled", "onnx", "openvino"]

AVX2_ONLY = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # From a cache that it shares with AVX-512, `torch.compile` gives wrong answers.
    "TORCHINDUCTOR_CACHE_DIR": str(Path("runs/torchinductor-avx2").absolute()),
}


@dataclass(frozen=True)
class Case:
    network: Literal["sfcnn", "sicnn", "pyramid", "resnet18", "robust"]
    """`sicnn` has the paper's 64 filters a layer. `pyramid` is the SFC layer with a linear head.
    `resnet18` is the published network, of which the last quarter trains. `robust` is the default
    for photos, with both looks of DINOv2-small at every photo."""
    work: Literal["train", "export"]
    batch_size: int
    size: int = 32
    precision: Literal["float32", "bfloat16"] = "float32"
    rivals_batch_size: int | None = None
    """Fewer images for the rivals, where the whole batch would take them minutes a step."""
    rivals: tuple[Rival, ...] = ("stock", "eager", "compiled")
    avx2_only: bool = False
    """Keep every contender from AVX-512, as on most laptops."""
    photo: tuple[int, int] | None = None
    """The images' height and width, where the model fits them to its `size`."""

    @property
    def name(self) -> str:
        name = f"{self.network}-{self.work}-{self.size}px-batch{self.batch_size}-{self.precision}"
        return name + "-avx2" * self.avx2_only

    @property
    def environment(self) -> dict[str, str]:
        return AVX2_ONLY if self.avx2_only else {}

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        height, width = self.photo or (self.size, self.size)
        images = random.integers(0, 256, (self.batch_size, height, width, 3), np.uint8)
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
    Case("sfcnn", "train", 128, avx2_only=True),
    Case("sfcnn", "train", 8),
    Case("sicnn", "train", 128),
    Case("sicnn", "train", 128, precision="bfloat16"),
    Case("sfcnn", "export", 1),
    Case("sfcnn", "export", 128),
    Case("sicnn", "export", 1),
    Case("sicnn", "export", 128),
    # One large stock step takes minutes, and compiling PyTorch's leaves the convolution as it is.
    Case("pyramid", "train", 32, size=128, rivals=("eager",)),
    Case("pyramid", "train", 32, size=224, rivals=("eager",), rivals_batch_size=2),
    Case("resnet18", "train", 32, size=160, rivals=("eager", "compiled")),
    Case("resnet18", "train", 32, size=160, rivals=("eager", "compiled"), precision="bfloat16"),
    Case("robust", "export", 1, size=168, rivals=("eager", "onnx", "openvino"), photo=(240, 320)),
    Case("robust", "export", 32, size=168, rivals=("eager", "onnx", "openvino"), photo=(240, 320)),
)
