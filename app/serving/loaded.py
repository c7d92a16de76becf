"""One version in memory."""

import math
import time
from pathlib import Path

import numpy as np

from app.serving import metrics
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Outputs
from scaleproof.inference.predictor import open_version
from scaleproof.inference.session import LARGE_BATCH

BATCH_SECONDS = 0.2
"""A batch cannot be interrupted, so other requests may have to wait this long."""


class Loaded:
    """A version that is warm. A request keeps the one it started with, whatever is reloaded."""

    def __init__(self, name: str, number: int, folder: Path) -> None:
        self.number = number
        self.predictor = predictor = open_version(folder)
        self.batch_size = 1
        """The images that it can run in `BATCH_SECONDS`, at the speed of its last batch."""
        self.asked_at = -math.inf
        """When a request last named its number."""
        height, width, channels = predictor.input_shape
        image = predictor.fitted(np.full((height + 1, width, channels), 128, np.uint8))
        for _ in range(3):  # The first call is slow, so only the third can have the usual size.
            count = min(self.batch_size, LARGE_BATCH)
            outputs = self._timed(np.array([image] * count))
            warm = outputs["probabilities"]
            if warm.shape != (count, len(predictor.class_names)) or not np.isfinite(warm).all():
                raise UserError(f"{folder} does not give one finite probability for each class.")
        self.outputs = {key: (values.dtype, values.shape[1:]) for key, values in outputs.items()}
        """Each output's type, and its shape for one image."""
        self._batch_images = metrics.BATCH_IMAGES.labels(name)

    def forward(self, images: np.ndarray) -> Outputs:
        self._batch_images.observe(len(images))
        return self._timed(images)

    def _timed(self, images: np.ndarray) -> Outputs:
        started = time.perf_counter()
        outputs = self.predictor.forward(images)
        per_second = len(images) / max(time.perf_counter() - started, 1e-6)
        self.batch_size = int(min(max(per_second * BATCH_SECONDS, 1), self.predictor.batch_size))
        return outputs
