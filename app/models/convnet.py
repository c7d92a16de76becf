"""A small residual network that trains from scratch in minutes on a CPU.

Each stage pools straight after its first convolution, as Keller Jordan's airbench does, so that
normalisation and activation, which are bound by memory, see a quarter of the pixels.
"""

from typing import Any

import keras
import numpy as np

from app.models.task import Task
from app.recipes.networks import Convnet, PooledColumns

# Larger inputs are halved until they fit, so the last stage sees the whole object at any size.
_LARGEST_SIDE_OF_STAGES = 48
# Maxima of normalised maps are large. Scaling them down slows the classifier's learning.
_FEATURE_GAIN = 0.25


def features(
    pixels: keras.KerasTensor, network: Convnet | PooledColumns, task: Task
) -> keras.KerasTensor:
    mean = np.broadcast_to(task.mean_image, task.input_shape).mean(axis=(0, 1))
    x = keras.layers.Rescaling(
        np.broadcast_to(1 / task.channel_std, mean.shape).tolist(),
        (-mean / task.channel_std).tolist(),
    )(pixels)
    while min(x.shape[1:3]) > _LARGEST_SIDE_OF_STAGES:
        x = _activate(_convolve(x, network.widths[0], strides=2))
    for width in network.widths:
        x = _activate(keras.layers.MaxPooling2D(padding="same")(_convolve(x, width)))
        x = keras.layers.Add()([x, _activate(_convolve(x, width))])
    return keras.layers.Rescaling(_FEATURE_GAIN)(keras.layers.GlobalMaxPooling2D()(x))


def classifier_options(network: Convnet | PooledColumns) -> dict[str, Any]:
    return {"kernel_initializer": "zeros"}


def _convolve(x: keras.KerasTensor, filters: int, strides: int = 1) -> keras.KerasTensor:
    return keras.layers.Conv2D(filters, 3, strides, padding="same", use_bias=False)(x)


def _activate(x: keras.KerasTensor) -> keras.KerasTensor:
    # Keras's momentum of 0.99 leaves the statistics stale after the few steps of a small data set.
    x = keras.layers.BatchNormalization(momentum=0.8, scale=False)(x)
    return keras.layers.ReLU()(x)
