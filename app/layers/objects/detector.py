"""The model for data with boxes: it classifies a close-up, and finds the objects of a photo."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from app.layers.convolution import Tensor
from app.layers.image_classifier import ImageClassifier, Outputs
from app.layers.looks.windows import size_of
from app.layers.objects.finder import ObjectFinder
from scaleproof.boxes import MARGIN
from scaleproof.detection import Detection

_LEAST_EVIDENCE = 0.02
_WINDOW_TO_SQUARE = 1.2


@keras.saving.register_keras_serializable(package="scaleproof")
class ObjectDetector(ImageClassifier):
    """An `ImageClassifier` of close-ups with a `finder`. An image's size says which answers.

    For a whole photo, the answer is the most certain object's.

    Args:
        finder: Gives the candidates, of close-ups too.
        facts: The fields of its `Detection`.
        blend: What multiplies a close-up's own logits, and its `evidence`, in their sum.
        parts: The arguments of the `ImageClassifier`.
    """

    def __init__(
        self,
        finder: ObjectFinder,
        facts: Sequence[Any],
        blend: Sequence[float] = (1.0, 0.0),
        **parts: Any,
    ) -> None:
        super().__init__(**parts)
        self.finder, self.facts, self.blend = finder, tuple(facts), tuple(blend)

    def close_ups(self) -> ImageClassifier:
        """The model of close-ups alone, with the same layers."""
        own = ("finder", "facts", "blend")
        return ImageClassifier(**{n: v for n, v in self.arguments().items() if n not in own})

    @property
    def detection(self) -> Detection:
        return Detection(*self.facts)

    @property
    def scans(self) -> bool:
        return True

    def find(self, images: Tensor) -> Outputs:
        """The finder's outputs. Its overview runs the reader's blocks, so they are stored once."""
        overview = self.finder.scanner.overview
        return self.finder(
            images, overview(overview.tokens(images, self.reader)) if overview else None
        )

    def answers(self, images: Tensor) -> Outputs:
        """A classifier's outputs, and the candidates: their boxes, classes and probabilities."""
        found = self.find(images)
        probabilities, classes = ops.top_k(found["probabilities"], 1)
        return self._labelled(images, lambda: found) | {
            "candidate_boxes": found["boxes"],
            "candidate_classes": ops.cast(classes[..., 0], "int32"),
            "candidate_probabilities": probabilities[..., 0],
        }

    def look(self, images: Tensor, training: bool = False, boxes: Tensor | None = None) -> Outputs:
        """A classifier's outputs and its `logits`. A close-up is searched only if that counts."""
        seen = self._labelled(images, lambda: self.find(images))
        return seen | {"logits": ops.log(seen["probabilities"] + 1e-30)}

    def evidence(self, images: Tensor, found: Callable[[], Outputs] | None = None) -> Tensor:
        """The finder's log probabilities (batch, classes) for a close-up, read as one window.

        Its candidates count too, unless finding them takes an overview.
        """
        size = size_of(images)
        square = ops.concatenate([size / 2, ops.max(size, 1, True) / _WINDOW_TO_SQUARE], axis=1)
        each = self.finder.read(images, ops.tile(square[None], (ops.shape(images)[0], 1, 1)))
        if not self.finder.scanner.overview:
            others = found() if found else self.find(images)
            each = ops.concatenate([each, others["probabilities"]], axis=1)
        return ops.log(ops.max(each, axis=1) + _LEAST_EVIDENCE)

    def _labelled(self, images: Tensor, found: Callable[[], Outputs]) -> Outputs:
        size, nothing = size_of(images), ops.zeros((ops.shape(images)[0],), "float32")
        blank = {
            "is_known": nothing == 0,
            "scale": nothing + 1,
            "box": nothing[:, None] + ops.array([0, 0, 1, 1], "float32"),
        }
        if self.embedding_width:
            blank["embedding"] = ops.tile(nothing[:, None], (1, self.embedding_width))

        def of_close_up() -> Outputs:
            if self.classes == 1:
                return blank | {"probabilities": nothing[:, None] + 1}
            seen = blank | self.close_ups().answers(images)
            if self.blend[1]:
                logits = self.blend[0] * ops.log(seen["probabilities"] + 1e-30)
                logits += self.blend[1] * self.evidence(images, found)
                seen["probabilities"] = ops.softmax(logits)
            return seen

        def of_photo() -> Outputs:
            best = {name: values[:, 0] for name, values in found().items()}
            each, box = best["probabilities"] + 1e-12, best["boxes"]
            return blank | {
                "probabilities": each / ops.sum(each, axis=1, keepdims=True),
                "is_known": ops.max(best["probabilities"], axis=1) >= self.detection.threshold,
                "scale": MARGIN * ops.max((box[:, 2:] - box[:, :2]) * size, 1) / ops.max(size),
                "box": box,
            }

        if None not in (sides := images.shape[1:3]):
            return (
                of_close_up() if self.detection.is_close_up(max(sides), min(sides)) else of_photo()
            )
        is_close_up = self.detection.is_close_up(ops.max(size), ops.min(size))
        return ops.cond(is_close_up, of_close_up, of_photo)
