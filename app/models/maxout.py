"""The CIFAR-10 network of Goodfellow et al. 2013, with SiCNN's flipped column if asked for."""

from math import prod, sqrt
from typing import Any

import keras

from app.layers import Maxout, TiedColumnsConv, Whitening
from app.models.task import Task
from app.recipes.networks import MaxoutNet

# Kernel size, padding, pool size and largest norm of a filter.
_CONVOLUTIONS = ((8, 4, 4, 0.9), (8, 3, 4, 1.9365), (5, 3, 2, 1.9365))
_PIECES, _DENSE_PIECES = 2, 5
_DENSE_NORM, _CLASSIFIER_NORM = 1.9, 1.9365
# The published length of an image is 55, at 32 x 32 x 3 values.
_CONTRAST = 55 / sqrt(32 * 32 * 3)


def features(pixels: keras.KerasTensor, network: MaxoutNet, task: Task) -> keras.KerasTensor:
    whitened = Whitening(_CONTRAST * sqrt(prod(task.input_shape)), name="whiten")(pixels)
    columns = keras.layers.Dropout(network.input_dropout)(whitened)
    stages = zip(network.widths, _CONVOLUTIONS, strict=True)
    for depth, (units, (size, padding, pool, norm)) in enumerate(stages, start=1):
        columns = TiedColumnsConv(
            units * _PIECES,
            size,
            column_sizes=(size,),
            flip=network.flip,
            padding=padding,
            name=f"conv_{depth}",
            **_kernel_options(network, norm, axes=[0, 1, 2]),
        )(columns)
        maxout = Maxout(_PIECES, pool, strides=2, name=f"pool_{depth}")
        columns = [keras.layers.Dropout(network.dropout)(maxout(column)) for column in columns]
    flatten = keras.layers.Flatten()
    x = keras.layers.Concatenate(name="columns")([flatten(column) for column in columns])
    x = keras.layers.Dense(
        network.dense_units * _DENSE_PIECES,
        name="dense",
        **_kernel_options(network, _DENSE_NORM, axes=[0]),
    )(x)
    return keras.layers.Dropout(network.dropout)(Maxout(_DENSE_PIECES, name="dense_maxout")(x))


def classifier_options(network: MaxoutNet) -> dict[str, Any]:
    return _kernel_options(network, _CLASSIFIER_NORM, axes=[0])


def _kernel_options(network: MaxoutNet, largest_norm: float, axes: list[int]) -> dict[str, Any]:
    limit = network.initial_range
    return {
        "kernel_initializer": keras.initializers.RandomUniform(-limit, limit),
        "kernel_constraint": keras.constraints.MaxNorm(largest_norm, axes),
    }
