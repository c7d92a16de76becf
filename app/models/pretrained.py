"""A new classifier on a backbone that has already learned to see."""

import math
from typing import Any

import keras

from app.layers.backbones.transformer import TransformerBlock
from app.layers.looks.attention_pooling import AttentionPooling, Tokens
from app.models.backbones import Backbone, load_backbone
from app.models.task import Task
from app.recipes.networks import Pretrained

_LUMA = [[0.299], [0.587], [0.114]]
_EARLIER_DEPTH = 0.75
# Attention pooling gives many features. Scaling them down slows the classifier's learning.
_FEATURE_GAIN = 0.3


def reader_and_pooling(
    pixels: keras.KerasTensor, network: Pretrained, task: Task
) -> tuple[keras.Model, AttentionPooling | None, int]:
    """For attention, the reader returns the tokens of all places. Otherwise, their mean.

    The number is the width of the backbone's last layer, whose channels come last.
    """
    backbone = load_backbone(network, task.input_shape[:2])
    width = backbone.model.outputs[0].shape[-1]
    if network.pooling == "mean":
        mean = _pooled(_applied(backbone.model, backbone, pixels, network))
        return keras.Model(pixels, mean, name="reader"), None, width
    x = _applied(_by_place(backbone.model), backbone, pixels, network)
    side = math.isqrt(x.shape[1]) if x.ndim == 3 else 1
    grid = x.shape[1:3] if x.ndim == 4 else backbone.grid or (side, side)
    reader = keras.Model(pixels, Tokens(name="tokens")(x), name="reader")
    pooling = AttentionPooling(grid, classes=task.classes * network.has_class_map, name="pooling")
    pooling(reader.output)
    return reader, pooling, width


def hidden_layers(network: Pretrained) -> list[keras.Layer]:
    """They standardise the pooled features, so that one learning rate suits every backbone."""
    layers = [
        keras.layers.BatchNormalization(momentum=0.8, center=False, scale=False, name="standardize")
    ]
    if network.dropout:
        layers.append(keras.layers.Dropout(network.dropout, name="feature_dropout"))
    if network.pooling == "attention":
        layers.append(keras.layers.Rescaling(_FEATURE_GAIN, name="gain"))
    return layers


def _by_place(model: keras.Model) -> keras.Model:
    """Drop a last global pooling. For a transformer, append earlier, more local tokens."""
    output, last = model.outputs[0], model.layers[-1]
    blocks = [layer for layer in model.layers if isinstance(layer, TransformerBlock)]
    if isinstance(last, keras.layers.GlobalAveragePooling2D | keras.layers.GlobalMaxPooling2D):
        output = last._inbound_nodes[output._keras_history.node_index].input_tensors[0]
    elif len(blocks) > 1 and last.name == "norm":
        earlier = blocks[math.floor(_EARLIER_DEPTH * len(blocks)) - 1].output
        output = keras.layers.Concatenate()([last(earlier), output])
    return keras.Model(model.inputs[0], output, name=model.name)


def _applied(
    model: keras.Model, backbone: Backbone, pixels: keras.KerasTensor, network: Pretrained
) -> keras.KerasTensor:
    """`model`, which is the backbone or a part of it, on the pixels that the backbone expects."""
    _use_current_precision(model)
    _freeze(model, network.fine_tune)
    _, height, width, channels = model.input_shape
    x = _with_channels(pixels, channels)
    # For a whole row: broadcasting along three channels is several times slower.
    scale, offset = ([each] * x.shape[2] for each in (backbone.scale, backbone.offset))
    x = keras.layers.Rescaling(scale, offset, name="backbone_pixels")(x)
    enlargement = max(backbone.smallest_side / min(x.shape[1:3]), 1)
    height, width = (
        height or round(x.shape[1] * enlargement),
        width or round(x.shape[2] * enlargement),
    )
    return model(_resized(x, height, width))


def classifier_options(network: Pretrained) -> dict[str, Any]:
    """From zero, because a random classifier's gradients would disturb the backbone."""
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
    if x.shape[1:3] == (height, width):
        return x
    # Under Keras 3.15, this layer's default of `training=True` would reach all later ones.
    return keras.layers.Resizing(height, width)(x, training=False)


def _pooled(x: keras.KerasTensor) -> keras.KerasTensor:
    """One vector an image, from a map, a row of tokens or a vector."""
    if x.ndim == 4:
        return keras.layers.GlobalAveragePooling2D()(x)
    return keras.layers.GlobalAveragePooling1D()(x) if x.ndim == 3 else x
