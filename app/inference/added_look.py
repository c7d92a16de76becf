"""A second look for a model that was trained without one. It adds no weights."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers.backbones.transformer import PatchTokens
from app.layers.convolution import Tensor
from app.layers.looks.attention_pooling import AttentionPooling, Tokens
from app.layers.looks.feature_scouts import boxes_by_likeness
from app.layers.looks.first_look import FirstLook
from app.layers.looks.second_look import closer_view
from app.models.loading import load_trained
from app.recipes.networks import Robust
from app.runs import Run
from pipelines.errors import UserError

_POOLINGS = (
    AttentionPooling,
    keras.layers.GlobalAveragePooling1D,
    keras.layers.GlobalAveragePooling2D,
    keras.layers.GlobalMaxPooling2D,
)


class AddedLook(keras.layers.Layer):
    """From the originals, their frames, and a first look's `Tokens` and attention, to the second.

    Without attention, it aims at the cells that stand out.
    """

    def __init__(self, grid: Sequence[int], size: Sequence[int], flip: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid, self.size, self.flip = grid, size, flip

    def call(
        self, originals: Tensor, frames: Tensor, tokens: Tensor, attention: Tensor | None = None
    ) -> Tensor:
        if attention is None:
            attention = ops.ones_like(tokens[:, -math.prod(self.grid) :, 0])
        boxes = boxes_by_likeness(tokens, attention, self.grid)
        return closer_view(originals, frames, boxes, self.size, 1.0, self.flip)

    def compute_output_spec(self, originals: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return keras.KerasTensor((originals.shape[0], *self.size, originals.shape[3]))


def with_second_look(run: Run) -> keras.Model:
    """The run's model on images of any size. It gives the mean of both looks' probabilities."""
    manifest, model = run.manifest(), load_trained(run.trained_model_path())
    if isinstance(manifest.recipe.network, Robust):
        raise UserError(f"{run.name} takes a closer look already, and needs no --second-look.")
    pooling = next((each for each in model.layers[::-1] if isinstance(each, _POOLINGS)), None)
    if pooling is None:
        raise UserError(
            f"{run.name} pools no feature map, in which --second-look could find the object. It "
            "suits `plain` and `jitter`, from scratch or on a backbone that returns a map."
        )
    features, attention = pooling.input, keras.tree.flatten(pooling.output)[1:]
    if (grid := _grid(model, pooling)) is None:
        raise UserError(f"{run.name} does not say where its tokens lie, as --second-look needs.")
    tokens = Tokens(name="tokens_to_aim_by")(features)
    classifier = keras.Model(model.inputs[0], [model.outputs[0], tokens, *attention])
    *size, channels = manifest.input_shape
    pixels = keras.Input((None, None, channels), name="images")
    looks, frames = FirstLook(size, manifest.data.fit)(pixels)
    first, *found = classifier(looks)
    aim = AddedLook(grid, size, manifest.recipe.augmentation.mirror)
    second, *_ = classifier(aim(pixels, frames, *found))
    return keras.Model(pixels, keras.layers.Average(name="probabilities")([first, second]))


def _grid(model: keras.Model, pooling: keras.Layer) -> Sequence[int] | None:
    """The rows and columns of the places that are pooled."""
    if isinstance(pooling, AttentionPooling):
        return pooling.grid
    if pooling.input.ndim == 4:
        return pooling.input.shape[1:3]
    for layer in model._flatten_layers():
        if isinstance(layer, PatchTokens):
            return layer.grid
    _, height, width, _ = model.input_shape
    return (math.isqrt(pooling.input.shape[1]),) * 2 if height == width else None
