"""The one interface to a trained model, whatever its format."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from scaleproof.detection import Detection
from scaleproof.images import decode
from scaleproof.images.geometry import view_images
from scaleproof.images.resizing import bounded, rescaled
from scaleproof.inference.run_copies import RunCopy
from scaleproof.shapes import Fit, Shape

if TYPE_CHECKING:
    from app.inference.settings import ForeignSettings
    from app.runs import Run

Outputs = dict[str, np.ndarray]
Forward = Callable[[np.ndarray], Outputs]
"""From uint8 images (n, height, width, channels) to outputs by name, `probabilities` among them."""

_PIXELS_PER_BATCH = 256 * 32 * 32
_ORIGINALS_AT_ONCE, _VALUES_PER_CALL = 16, 2**23
_SCANNED_AT_ONCE = 4


@dataclass
class Classifier:
    name: str
    forward: Forward
    class_names: tuple[str, ...]
    input_shape: Shape
    fit: Fit = "crop"
    parameters: int | None = None
    run: "Run | None" = None
    """The run that trained it. For an export, `load_classifier` opens `run_copy` as this."""
    foreign: "ForeignSettings | None" = None
    """How it is fed and read, if it was not trained here."""
    knows_classes: bool = True
    """If not, `class_names` are the numbers of its outputs."""
    reads_originals: bool = False
    """It takes images of any size, and looks closer at their pixels than its input size shows."""
    scans: bool = False
    """It searches them at their own resolution, so they are reduced only past 50 megapixels."""
    detection: Detection | None = None
    """Set if it finds every object in a photo. Then its outputs include the candidates."""
    knows_pixels: bool = True
    """If not, neither a flag nor its file says how its pixels are scaled."""
    fed_with: Callable[["ForeignSettings"], Forward] | None = None
    """`forward` under other pixel settings, if those may still be chosen."""
    lost_run: str | None = None
    """For a copy of our own model with no record of its images: its run's id, or "" if unknown."""
    run_copy: RunCopy | None = None
    """What an export keeps of its run."""
    uses_tensorflow: bool = True

    @cached_property
    def batch_size(self) -> int:
        """For classifying files. Larger batches take more memory and run no faster."""
        if self.reads_originals:
            return _SCANNED_AT_ONCE if self.scans else _ORIGINALS_AT_ONCE
        return int(np.clip(2**20 // (self.input_shape[0] * self.input_shape[1]), 1, 128))

    def examples_at_once(self, native_size: tuple[int, int] | None) -> int:
        """For scoring at several scales, where the originals may be large photos."""
        if self.scans:
            return 1
        if self.reads_originals and native_size != self.input_shape[:2]:
            return _ORIGINALS_AT_ONCE // 2
        return batch_size_for(self.input_shape)

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        return self.forward(images)["probabilities"]

    def outputs(self, images: Sequence[np.ndarray] | np.ndarray) -> Outputs:
        """`forward` for `fitted` images. Those that differ in size cannot share a batch."""
        if isinstance(images, np.ndarray) or not self.reads_originals:
            return self.forward(np.asarray(images))
        by_shape = defaultdict(list)
        for at, image in enumerate(images):
            by_shape[image.shape].append(at)
        batches = [
            places[start : start + size]
            for shape, places in by_shape.items()
            for size in [max(_VALUES_PER_CALL // prod(shape), 1)]
            for start in range(0, len(places), size)
        ]
        # A single image leaves cores idle between its operations, which a second call can use.
        with ThreadPoolExecutor(2) as pool:
            parts = pool.map(
                lambda own: self.forward(np.stack([images[at] for at in own])), batches
            )
        order = np.argsort(np.concatenate(batches))
        return {name: values[order] for name, values in joined(parts).items()}

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        """One image as the model should get it: at the input size, unless it `reads_originals`."""
        if self.reads_originals:
            return bounded(pixels, self.scans)
        if pixels.shape == self.input_shape:
            return pixels
        return view_images(pixels[None], self.input_shape[:2], self.fit)[0]

    def close_up(self, pixels: np.ndarray) -> np.ndarray:
        """`fitted` for one object's window, which must not be taken for a whole photo."""
        if not self.detection:
            return self.fitted(pixels)
        pixels = rescaled(pixels, min(self.detection.close_up_side / max(pixels.shape[:2]), 1))
        # A large object's window is its whole photo. Trimming changes its proportions.
        while not self.detection.is_close_up(max(size := pixels.shape[:2]), min(size)):
            pixels = pixels[1:-1] if size[0] > size[1] else pixels[:, 1:-1]
        return pixels

    def read(self, file: bytes | Path) -> np.ndarray:
        """An image file, decoded and fitted."""
        return self.fitted(decode(file, channels=self.input_shape[-1]))


def joined(parts: Iterable[Outputs]) -> Outputs:
    first, *others = parts
    return {name: np.concatenate([part[name] for part in (first, *others)]) for name in first}


def batch_size_for(shape: Shape) -> int:
    """A batch holds about as many pixels, and so needs as much memory, at any input size."""
    return int(np.clip(_PIXELS_PER_BATCH // (shape[0] * shape[1]), 1, 256))
