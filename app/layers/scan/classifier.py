"""The model for small objects in large photos: scan, read the best windows, and pool."""

from typing import Any, Self

import keras
from keras import ops

from app.layers.convolution import Tensor
from app.layers.embedding import mean_embedding
from app.layers.head import Head
from app.layers.image_classifier import ImageClassifier, Outputs
from app.layers.looks.first_look import FirstLook
from app.layers.looks.locator import Look
from app.layers.scan.scanner import Scanner
from app.layers.scan.windows import ScanWindows, WindowPooling


@keras.saving.register_keras_serializable(package="scaleproof")
class ScanningClassifier(ImageClassifier):
    """Its locator is a `Scanner`, and its head has a background class before the others.

    Args:
        first_look: Only states the size at which reports show a photo.
        windows: Cuts what the reader gets. A square's windows are averaged as tied columns.
        pooling: From the squares' logits to the photo's.
        context: A model of the whole photo, if that adds to what the windows say.
        context_weight: Multiplies its logits.
        usual_side: The side in pixels of a deciding square whose `scale` is 1.
    """

    def __init__(
        self,
        reader: keras.Model,
        head: Head,
        first_look: FirstLook,
        locator: Scanner,
        windows: ScanWindows,
        pooling: WindowPooling,
        context: ImageClassifier | None = None,
        context_weight: float = 1.0,
        usual_side: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(reader, head, first_look, locator, **kwargs)
        self.windows, self.pooling, self.context = windows, pooling, context
        self.context_weight, self.usual_side = context_weight, usual_side

    def get_config(self) -> dict[str, Any]:
        """Keras stores a shared reader's weights once, but would build two readers."""
        shares_reader = self.context and self.context.reader is self.reader
        return super().get_config() | ({"reader": None} if shares_reader else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = keras.saving.deserialize_keras_object(config)
        return cls(**parts | {"reader": parts["reader"] or parts["context"].reader})

    @property
    def scans(self) -> bool:
        return True

    @property
    def classes(self) -> int:
        return self.head.classifier.units - 1

    @property
    def look_shape(self) -> tuple[int, int, int]:
        assert self.first_look
        return (*self.first_look.size, self.reader.input_shape[-1])

    def answers(self, images: Tensor) -> Outputs:
        seen = self.look(images)
        box = ops.clip(seen["box"], 0.0, 1.0)
        own = {"scale": seen["scale"], "box": box, "embedding": seen["embedding"]}
        if self.context and (bank := self.context.bank):
            # An object that the scan has found is known in any surroundings.
            has_object = ops.max(seen["window_probabilities"], axis=(1, 2)) > 0.5
            is_familiar = bank(seen["context_embedding"]) >= bank.threshold
            own["is_known"] = ops.logical_or(has_object, is_familiar)
        return {"probabilities": ops.softmax(seen["logits"])} | own

    def look(self, images: Tensor, training: bool = False, boxes: Tensor | None = None) -> Outputs:
        """The scanner's outputs, `windows`, `window_probabilities` and `scan_logits`.

        Then any `context_logits`, the `logits` of both, the number of the `deciding` square, and
        its `box`, `scale` and `embedding`.
        """
        assert self.locator
        seen = self.locator.locate(Look(pixels=images))
        seen["windows"] = self.windows(images, seen["squares"])
        count, columns = self.windows.count, len(self.windows.spans)
        features = self.reader(seen["windows"], training=training)
        each = self.head(features, training=training)
        each = ops.mean(ops.reshape(each["logits"], (-1, count, columns, self.classes + 1)), axis=2)
        seen |= self.pooling(each, seen["scores"][:, :count])
        seen["scan_logits"] = seen["logits"]
        if self.context:
            whole = self.context.look(images, training)
            seen |= {f"context_{name}": whole[name] for name in ("logits", "embedding")}
            seen["logits"] = seen["scan_logits"] + self.context_weight * seen["context_logits"]
        # If the answer has no object, the window that came nearest to another class decides.
        answer = ops.one_hot(_argmax(seen["logits"]), self.classes) + 1e-6
        support = ops.sum(seen["window_probabilities"] * answer[:, None], axis=2)
        seen["deciding"] = _argmax(support)
        chosen = ops.one_hot(seen["deciding"], count)[..., None]
        seen["box"] = ops.sum(seen["boxes"][:, :count] * chosen, axis=1)
        vectors = mean_embedding(self.embed(features), columns)
        seen["embedding"] = ops.sum(ops.reshape(vectors, (-1, count, vectors.shape[1])) * chosen, 1)
        side = ops.sum(seen["squares"][:, :count] * chosen, axis=1)[:, 2]
        return seen | {"scale": side / self.usual_side}


def _argmax(values: Tensor) -> Tensor:
    """Over the last axis. Keras's own reads the floats' bits, which does not convert to ONNX."""
    return ops.top_k(values, 1)[1][:, 0]
