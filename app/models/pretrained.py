"""A new classifier on a backbone that has already learned to see."""

from typing import Any

import keras

from app.models.backbones import load_backbone
from app.models.task import Task
from app.recipes.networks import Pretrained

_LUMA = [[0.299], [0.587], [0.114]]


def features(pixels: keras.KerasTensor, network: Pretrained, task: Task) -> keras.KerasTensor:
    backbone = load_backbone(network, task.input_shape[:2])
    _use_current_precision(backbone.model)
    _freeze(backbone.model, network.fine_tune)

    _, height, width, channels = backbone.model.input_shape
    x = _with_channels(pixels, channels)
    x = keras.layers.Rescaling(backbone.scale, backbone.offset, name="backbone_pixels")(x)
    enlargement = max(backbone.smallest_side / min(task.input_shape[:2]), 1)
    x = _resized(
        x, height or round(x.shape[1] * enlargement), width or round(x.shape[2] * enlargement)
    )
    x = _pooled(backbone.model(x))
    # Features of any backbone get one magnitude, so one learning rate suits them all.
    return keras.layers.BatchNormalization(momentum=0.8, center=False, scale=False)(x)


def classifier_options(network: Pretrained) -> dict[str, Any]:
    """A random classifier would send noise back into the backbone."""
    return {"kernel_initializer": "zeros"}


def _use_current_precision(backbone: keras.Model) -> None:
    """Loaded layers keep the policy that they were saved with."""
    for layer in backbone._flatten_layers():
        if layer.dtype_policy.name == "float32":
            layer.dtype_policy = keras.config.dtype_policy()


def _freeze(backbone: keras.Model, fine_tune: float) -> None:
    """Leave trainable the last `fine_tune` of the kernels, and the weights that follow them."""
    # Layer by layer: on a model that is trainable already, the setter never reaches frozen parts.
    for layer in backbone._flatten_layers():
        # Frozen batch normalisation keeps its statistics, which small batches would only spoil.
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    weights = backbone.trainable_weights
    kernels = [index for index, weight in enumerate(weights) if weight.ndim > 1]
    first_trained = [*kernels, len(weights)][len(kernels) - round(fine_tune * len(kernels))]
    for weight in weights[:first_trained]:
        weight.trainable = False


def _with_channels(pixels: keras.KerasTensor, channels: int) -> keras.KerasTensor:
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return keras.layers.Concatenate()([pixels] * 3)
    luma = keras.layers.Dense(1, use_bias=False, trainable=False, name="luma")
    grey = luma(pixels)
    luma.kernel.assign(_LUMA)
    return grey


def _resized(x: keras.KerasTensor, height: int, width: int) -> keras.KerasTensor:
    """Averaging stands in for antialiased resizing, which neither XLA nor LiteRT has."""
    block = (max(x.shape[1] // height, 1), max(x.shape[2] // width, 1))
    if block != (1, 1):
        x = keras.layers.AveragePooling2D(block, padding="same")(x)
    return x if x.shape[1:3] == (height, width) else keras.layers.Resizing(height, width)(x)


def _pooled(x: keras.KerasTensor) -> keras.KerasTensor:
    """One vector an image, from a map, a row of tokens or a vector."""
    if x.ndim == 4:
        return keras.layers.GlobalAveragePooling2D()(x)
    return keras.layers.GlobalAveragePooling1D()(x) if x.ndim == 3 else x
