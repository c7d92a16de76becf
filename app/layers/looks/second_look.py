"""A global look, then the same network's closer look at the object's original pixels."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from app.layers import arguments
from app.layers.convolution import Tensor
from app.layers.looks.attention_pooling import AttentionPooling
from app.layers.looks.auxiliary import Auxiliary
from app.layers.looks.feature_scouts import BoxScout, boxes_by_likeness
from app.layers.looks.windows import around, read_windows, size_of
from pipelines.views.protocols import MARGIN

_CONTEXT = 2.0
"""A window's side, in the box's longer sides. Tighter windows lose more context than they gain."""
_SMALLEST_WINDOW = 1 / 8
_PARTS = ("trunk", "pooling", "scout")


@keras.saving.register_keras_serializable(package="scaleproof")
class SecondLook(Auxiliary):
    """Takes a `FirstLook`'s two outputs and its input, and looks again where the object is.

    Returns the looks' mean features, the object's box in shares of the first look, its scale, and
    any votes of the scout. Training takes only the first look, which must show objects of any size.

    Args:
        trunk: A model from a look to `Tokens`.
        pooling: Its grid is that of the tokens.
        scout: Without one, the object is found by likeness.
        zooms: One further look for each, which enlarges the scout's window by that much.
        flip: Mirror every second look. Only for classes that a mirror does not change.
        share: The further looks' part in the mean.
        scale_power: Stretches the scale around 1, since an unsure scout reads middling sizes.
    """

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
        self.zooms, self.flip = arguments.factors("zooms", zooms), flip
        self.share, self.scale_power = share, scale_power
        self.target = scout.target if scout else None

    def build(self, looks_shape: Sequence[Any]) -> None:
        for part in filter(None, (self.pooling, self.scout)):
            part(keras.KerasTensor(self.trunk.output_shape))
        first = keras.initializers.Constant(1 / MARGIN)
        self.usual_side = self.add_weight(
            (), first, "float32", trainable=False, autocast=False, name="usual_side"
        )
        """The longer side of a box at scale 1."""

    def call(
        self, looks: Tensor, frames: Tensor, originals: Tensor, training: bool = False
    ) -> list[Tensor]:
        features, boxes, *rest = self.scouted(self.trunk(looks, training=training))
        if training:
            return [features, boxes, *rest]
        views = [
            self.view(originals, frames, boxes, zoom, self.flip and number % 2 == 0)
            for number, zoom in enumerate(self.zooms)
        ]
        closer, _ = self.pooling(self.trunk(ops.concatenate(views), training=False))
        closer = ops.mean(ops.reshape(closer, (len(views), -1, closer.shape[-1])), axis=0)
        return [features + (closer - features) * self.share, boxes, *rest]

    def scouted(self, tokens: Tensor) -> list[Tensor]:
        """This layer's outputs after one look."""
        features, attention = self.pooling(tokens)
        if self.scout:
            boxes = self.scout.boxes(*(votes := [self.scout(tokens)]))
        else:
            boxes, votes = boxes_by_likeness(tokens, attention, self.pooling.grid), []
        scales = ops.max(boxes[:, 2:] - boxes[:, :2], axis=1) / self.usual_side
        return [features, boxes, ops.power(scales, self.scale_power), *votes]

    def view(
        self, originals: Tensor, frames: Tensor, boxes: Tensor, zoom: float, flip: bool
    ) -> Tensor:
        return closer_view(originals, frames, boxes, self.trunk.input_shape[1:3], zoom, flip)

    def error(self, outputs: list[Tensor], truth: Tensor) -> Tensor:
        assert self.scout
        return self.scout.error(outputs[3], truth)

    def named(self, outputs: list[Tensor]) -> dict[str, Tensor]:
        return {"scale": outputs[2], "box": outputs[1]}

    def compute_output_spec(self, looks: Tensor, *args: Any, **kwargs: Any) -> list[Tensor]:
        tokens, batch = keras.KerasTensor(self.trunk.output_shape), looks.shape[0]
        features, _ = self.pooling.compute_output_spec(tokens)
        votes = [self.scout.compute_output_spec(tokens)] if self.scout else []
        return [features, keras.KerasTensor((batch, 4)), keras.KerasTensor((batch,)), *votes]

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("zooms", "flip", "share", "scale_power")}

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in _PARTS}
        return super().get_config() | parts | self.options

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in _PARTS}
        return cls(**config | parts)


def closer_view(
    originals: Tensor, frames: Tensor, boxes: Tensor, size: Sequence[int], zoom: float, flip: bool
) -> Tensor:
    """A window around each box, inside its frame, and square where the frame has room."""
    pixels = (frames[:, 2:] - frames[:, :2]) * size_of(originals)
    side = _CONTEXT * ops.max((boxes[:, 2:] - boxes[:, :2]) * pixels, axis=1, keepdims=True)
    side = ops.maximum(side / zoom, _SMALLEST_WINDOW * ops.max(pixels, axis=1, keepdims=True))
    sides = ops.minimum(side / pixels, 1)
    centres = ops.clip((boxes[:, :2] + boxes[:, 2:]) / 2, sides / 2, 1 - sides / 2)
    return read_windows(originals, frames, around(centres, sides), size, flip=flip)


def second_look_of(model: keras.Model) -> SecondLook | None:
    return next((layer for layer in model.layers if isinstance(layer, SecondLook)), None)
