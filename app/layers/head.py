"""From a reader's features to logits."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.looks.attention_pooling import AttentionPooling, BothClassifiers


@keras.saving.register_keras_serializable(package="scaleproof")
class Head(Composite, keras.layers.Layer):
    """Gives one look's float32 `logits` and, if its pooling has any, its `attention`.

    Args:
        classifier: The last layer, with a unit for each class.
        pooling: From a map or tokens to a vector. None if the reader returns a vector.
        hidden: The layers between those two.
        temperature: Divides the logits.
        probe: A linear layer on an `AttentionPooling`'s summary, whose logits are added.
    """

    def __init__(
        self,
        classifier: keras.Layer,
        pooling: keras.Layer | None = None,
        hidden: Sequence[keras.Layer] = (),
        temperature: float = 1.0,
        probe: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.pooling, self.hidden, self.classifier = pooling, list(hidden), classifier
        self.temperature, self.probe = temperature, probe

    @property
    def class_layers(self) -> list[keras.layers.Dense]:
        """The layers that have a unit for each class."""
        has_map = isinstance(self.pooling, AttentionPooling) and self.pooling.classes
        return [self.classifier, *([self.pooling.class_map] if has_map else [])]  # type: ignore[union-attr]

    def build(self, shape: Sequence[Any]) -> None:
        self.call(keras.KerasTensor(shape))

    def call(self, features: Tensor, training: bool = False) -> dict[str, Tensor]:
        x, *attention = keras.tree.flatten(self.pooling(features) if self.pooling else features)
        mapped = []
        if isinstance(self.classifier, BothClassifiers):
            x, *mapped = ops.split(x, [x.shape[1] - self.classifier.units], axis=1)
        for layer in self.hidden:
            x = layer(x)
        logits = ops.cast(self.classifier(x, *mapped), "float32")
        if self.probe and self.pooling:
            logits += ops.cast(self.probe(self.pooling.summary(features)), "float32")
        logits = logits if self.temperature == 1 else logits / self.temperature
        return {"logits": logits} | ({"attention": attention[0]} if attention else {})
