"""The models of formats 1 to 4, which are functional graphs, as `ImageClassifier`s."""

from collections.abc import Sequence
from typing import Any

import keras

from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.head import Head
from app.layers.image_classifier import ImageClassifier
from app.layers.looks.attention_pooling import AttentionPooling
from app.layers.looks.closer_look import second_looks
from app.layers.looks.feature_scouts import AttentionPeak, BoxScout
from app.layers.looks.first_look import FirstLook
from app.layers.looks.zoom_columns import ZoomColumns


@keras.saving.register_keras_serializable(package="scaleproof")
class SecondLook(Composite, keras.layers.Layer):
    """Formats 3 and 4 store both looks as this layer, whose first output is their mean features."""

    def __init__(
        self,
        trunk: keras.Model,
        pooling: AttentionPooling,
        scout: BoxScout | None = None,
        zooms: Sequence[float] = (1.0,),
        flip: bool = False,
        share: float = 0.5,
        scale_power: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.trunk, self.pooling, self.scout = trunk, pooling, scout
        self.zooms, self.flip, self.share, self.scale_power = zooms, flip, share, scale_power

    def build(self, looks_shape: Sequence[Any]) -> None:
        self.usual_side = self.add_weight((), "ones", "float32", trainable=False, name="usual_side")
        self._look = self.with_head(Head(keras.layers.Identity(), self.pooling)).look_from

    def with_head(self, head: Head) -> ImageClassifier:
        locator = self.scout or AttentionPeak(self.pooling.grid)
        closer_look = second_looks(self.zooms, self.flip)
        return ImageClassifier(self.trunk, head, None, locator, closer_look, self.share)

    def call(
        self, looks: Tensor, frames: Tensor, originals: Tensor, training: bool = False
    ) -> list[Tensor]:
        return [self._look(looks, frames, originals, training)["logits"]] * self._output_count()

    def compute_output_spec(self, looks: Tensor, *args: Any, **kwargs: Any) -> list[Tensor]:
        tokens = keras.KerasTensor((looks.shape[0], *self.trunk.output_shape[1:]))
        return [self.pooling.compute_output_spec(tokens)[0] for _ in range(self._output_count())]

    def _output_count(self) -> int:
        return 4 if self.scout else 3  # a stored graph reads only the first


def has_parts(model: keras.Model) -> bool:
    """Whether a file from anywhere holds a run's model that is more than a plain graph."""
    return isinstance(model, ImageClassifier) or any(
        isinstance(layer, FirstLook) and layer.name == "first_look" for layer in model.layers
    )


def with_parts(model: keras.Model) -> ImageClassifier:
    """A run's model of any format, with the same weights and answers."""
    if isinstance(model, ImageClassifier):
        return model
    layers = {layer.name: layer for layer in model.layers}
    hidden = []
    if isinstance(layers.get("standardize"), keras.layers.BatchNormalization):
        names = ("standardize", "feature_dropout", "gain")
        hidden = [layers[name] for name in names if name in layers]
    second, columns = layers.get("second_look"), layers.get("columns")
    pooling = second.pooling if second else layers.get("pooling")
    temperature = 1 / layers["temperature"].scale if "temperature" in layers else 1.0
    head, first_look = (
        Head(layers["logits"], pooling, hidden, temperature),
        layers.get("first_look"),
    )
    if second:
        scale_line = float(second.usual_side), second.scale_power
        return second.with_head(head).replace(first_look=first_look, scale_line=scale_line)
    if isinstance(columns, ZoomColumns):
        parts = (first_look, layers["scout"], columns.closer_look)
        return ImageClassifier(columns.classifier, head, *parts, closer_share=1.0)
    features = next(filter(None, [pooling, *hidden, head.classifier])).input
    return ImageClassifier(keras.Model(model.inputs[0], features, name="reader"), head)
