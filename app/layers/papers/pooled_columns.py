"""SiCNN's tied columns, pooled over scale where the paper concatenates them."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor
from app.layers.image_classifier import ImageClassifier, Outputs
from app.layers.looks.closer_look import CloserLook
from app.layers.looks.windows import around, coverage, read_windows

_SMALLEST_UNMASKED = 0.5


@keras.saving.register_keras_serializable(package="scaleproof")
class ColumnWindows(CloserLook):
    """Cuts each box as it is, with black where it overhangs the image.

    The column for an enlarged object overhangs, and so shows only the object's middle.

    Args:
        masked: The share of the training windows whose border is blacked out in the same way,
            leaving at least half of each side.
        seed: For those draws.
    """

    def __init__(self, masked: float = 0.0, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed=seed, **kwargs)
        self.masked = arguments.share("masked", masked)
        self.seed_generator = keras.random.SeedGenerator(seed)

    def call(
        self,
        looks: Tensor,
        frames: Tensor,
        originals: Tensor,
        boxes: Tensor,
        training: bool = False,
    ) -> Tensor:
        size = looks.shape[1:3]
        shown = coverage(boxes, size)
        if training and self.masked:
            shape = (ops.shape(boxes)[0], 1, 1)
            draws = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
            kept = _SMALLEST_UNMASKED + (1 - _SMALLEST_UNMASKED) * draws / self.masked
            masks = coverage(around(ops.array([0.5, 0.5]), 1 / ops.minimum(kept, 1)), size)
            shown = [each * mask for each, mask in zip(shown, masks, strict=True)]
        return read_windows(originals, frames, boxes, size, shown)


@keras.saving.register_keras_serializable(package="scaleproof")
class PooledClassifier(ImageClassifier):
    """Its locator is a `ColumnGate`, whose scores weigh the columns' logits and their scales."""

    def look_from(self, *args: Any, **kwargs: Any) -> Outputs:
        seen = super().look_from(*args, **kwargs)
        weights, sides = seen["scores"], seen["boxes"][..., 2] - seen["boxes"][..., 0]
        return seen | {
            "logits": ops.sum(seen["look_logits"] * weights[..., None], axis=1),
            "scale": ops.exp(ops.sum(ops.log(sides) * weights, axis=1)),
        }

    def column_logits(self, images: Tensor, seen: Outputs, scales: Sequence[float]) -> Tensor:
        """(batch, scales, classes), whatever the gate chose. `seen` is `look(images)`."""
        assert self.closer_look
        centres = (seen["boxes"][:, :1, :2] + seen["boxes"][:, :1, 2:]) / 2
        boxes = around(centres, ops.array(scales, "float32")[:, None])
        windows = self.closer_look(seen["first_look"], seen["frames"], images, boxes)
        logits = self.head(self.reader(windows, training=False))["logits"]
        return ops.reshape(logits, (-1, len(scales), self.classes))
