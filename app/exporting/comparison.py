"""Checking an export against its Keras model, on generated images."""

import logging

import numpy as np
import tensorflow as tf

from app.exporting.candidates import MOST_UNMATCHED, cluttered, is_decided_alike, unmatched_share
from app.layers.folding import multiplications
from app.models import ImageClassifier
from pipelines.views.geometry import fit_images
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Forward, joined
from scaleproof.inference.exports import ModelCard
from scaleproof.inference.objects import CANDIDATES
from scaleproof.inference.session import LARGE_BATCH
from scaleproof.shapes import Shape
from scaleproof.wording import counted

TOLERANCE = 1e-4
"""The most that an export's probability, scale or box may differ from the Keras model's."""
SECOND_LOOK_TOLERANCE = 2e-3
"""Rounding moves its window a little, and a deep backbone amplifies the difference."""

_log = logging.getLogger(__name__)


class Comparison:
    """The Keras model runs eagerly, which is slow, so its outputs serve for several formats.

    Without `any_size`, every image has the model's input size.
    """

    def __init__(self, model: ImageClassifier, card: ModelCard, *, any_size: bool = True) -> None:
        height, width, channels = card.input_shape
        count = LARGE_BATCH if any_size and multiplications(model) else 8
        batches = [first := _probes(count, card.input_shape)]
        batches.append(_probes(1, (2 * height + 1, 3 * width, channels)) if any_size else first[:1])
        if model.detection:  # It may read all of those as close-ups.
            side = min(max(limit := model.detection.close_up_side, 256), 600)
            batches.append(cluttered(_probes(2, (side + 33, max(2 * side, limit) + 1, channels))))
        self._batches, self._detection = batches, model.detection
        self._tolerance = SECOND_LOOK_TOLERANCE if model.looks_twice or model.scans else TOLERANCE
        if not card.reads_originals:
            batches = [np.concatenate([fit_images(x, (height, width), card.fit) for x in batches])]
        self._expected = joined(model.answers(tf.cast(batch, tf.float32)) for batch in batches)
        if not all(np.isfinite(values).all() for values in self._expected.values()):
            raise UserError(
                "The model's outputs are not finite, so nothing was exported. "
                "Train it again with a lower --learning-rate."
            )

    def check(self, what: str, exported: Forward) -> None:
        """Refuse an export that does not give the Keras model's outputs."""
        expected, tolerance = self._expected, self._tolerance
        actual = joined(map(exported, self._batches))
        names = [name for name in expected if name not in CANDIDATES]
        if "is_known" in names and np.sum(expected["is_known"] != actual["is_known"]) == 1:
            names.remove("is_known")  # Rounding may take one image across the threshold.
        first, second = (np.column_stack([each[n] for n in names]) for each in (expected, actual))
        differences = np.abs(first - second)
        if detection := self._detection:
            if not (share := unmatched_share(expected, actual, tolerance)) <= MOST_UNMATCHED:
                raise UserError(
                    f"The {what} differs from the Keras model in {share:.0%} of its candidate "
                    "objects, so nothing was exported."
                )
            count = int(np.count_nonzero(expected["candidate_probabilities"]))
            _log.info("Compared %s in generated images.", counted(count, "candidate object"))
            differences[~is_decided_alike(expected, actual, detection.threshold, tolerance)] = 0
        difference = differences.max()
        if not difference <= tolerance:
            raise UserError(
                f"The {what} differs from the Keras model by {difference:.1e} in an output, "
                f"more than {tolerance:.0e}, so nothing was exported."
            )
        _log.info("The %s matches the Keras model (largest difference %.0e).", what, difference)


def _probes(count: int, shape: Shape) -> np.ndarray:
    """Smooth images with some noise. Pure noise saturates the softmax, which hides errors."""
    random = np.random.default_rng(0)
    blobs = tf.image.resize(random.uniform(0, 224, (count, 5, 5, shape[-1])), shape[:2]).numpy()
    brightness = np.linspace(1, 0.25, count).reshape(-1, 1, 1, 1)
    return (brightness * (blobs + random.uniform(0, 31, blobs.shape))).astype(np.uint8)
