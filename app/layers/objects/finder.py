"""From a photo to its objects: the scan proposes boxes, and a small network reads each closely."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.image_classifier import ImageClassifier, Outputs
from app.layers.looks.windows import size_of
from app.layers.objects.boxes import as_squares
from app.layers.objects.scanner import MOST_OBJECTS, BoxScanner
from app.layers.scan.cells import highest
from app.layers.scan.windows import ScanWindows

_SUREST = 1e-3


@keras.saving.register_keras_serializable(package="scaleproof")
class ObjectFinder(Composite, keras.layers.Layer):
    """Gives every candidate, with a calibrated probability for each class.

    Args:
        scanner: Proposes the boxes.
        windows: Cuts a window around each.
        classifier: Reads the windows. Its output 0 is the background.
        fusion: The weights of the three `clues`, and a bias. Without the third, no window is read.
    """

    def __init__(
        self,
        scanner: BoxScanner,
        windows: ScanWindows,
        classifier: ImageClassifier,
        fusion: Sequence[float] = (1.0, 0.0, 0.0, 0.0),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.scanner, self.windows, self.classifier = scanner, windows, classifier
        self.fusion = tuple(fusion)
        self.built = True

    def call(self, images: Tensor, context: Tensor = None) -> Outputs:
        """`boxes` (batch, K, 4) as shares, and their `probabilities` (batch, K, classes).

        The most certain come first, and padding is 0. `context` is as for the scanner.
        """
        found = self.scanner(images, context)
        is_found = found["is_found"]
        read = 0.0
        if self.fusion[2]:  # up to the last box of any image: one without area leaves a gap
            places = ops.arange(1, MOST_OBJECTS + 1, dtype="float32")[:, None]
            count = ops.maximum(ops.cast(ops.max(is_found * places), "int32"), 1)
            read = self.read(images, as_squares(found["boxes"][:, :count]))
            read = ops.pad(read, ((0, 0), (0, MOST_OBJECTS - count), (0, 0)))
        *weights, bias = self.fusion
        pairs = zip(weights, clues(found["logits"], read), strict=True)
        probabilities = ops.sigmoid(sum(weight * clue for weight, clue in pairs) + bias)
        boxes = ops.minimum(found["boxes"] / ops.tile(size_of(images), (1, 2)), 1)
        values = ops.concatenate([boxes, probabilities], axis=-1) * is_found
        values = highest(ops.max(values[..., 4:], axis=-1), values, MOST_OBJECTS)
        return {"boxes": values[..., 1:5], "probabilities": values[..., 5:]}

    def compute_output_spec(self, images: Tensor, *others: Any) -> Outputs:
        found = self.scanner.compute_output_spec(images)
        return {"boxes": found["boxes"], "probabilities": found["logits"]}

    def read(self, images: Tensor, squares: Tensor) -> Tensor:
        """The classes' probabilities (batch, K, classes) for squares (batch, K, 3)."""
        logits = self.classifier.look(self.windows.windows(self.windows.crops(images, squares)))
        each = ops.softmax(logits["logits"])[:, 1:]
        return ops.reshape(each, (ops.shape(images)[0], -1, each.shape[-1]))


def clues(logits: Tensor, read: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Log odds of a class: the scan's, the scan's for any class, and the window's."""
    odds = ops.log(read + _SUREST) - ops.log(1 + _SUREST - read)
    return logits, ops.max(logits, axis=-1, keepdims=True) + 0 * logits, odds
