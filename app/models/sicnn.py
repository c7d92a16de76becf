"""SiCNN (Xu et al. 2014): tied columns of the network in Hinton et al. 2012."""

from typing import Any

import keras
import numpy as np

from app.layers import FastConv, ResponseNormalization, TiedColumnsConv
from app.layers.image_classifier import ImageClassifier
from app.models.task import Task
from app.recipes.networks import Sicnn

# Deviations of cuda-convnet's initial weights. The first layer's are tiny, for raw pixels.
_FIRST_LAYER_DEVIATION, _DEVIATION = 1e-4, 1e-2


def features(pixels: keras.KerasTensor, network: Sicnn, task: Task) -> keras.KerasTensor:
    scale = 1.0 if network.raw_pixels else 1 / task.pixel_std
    offset = -scale * np.broadcast_to(task.mean_image, task.input_shape)
    standardized = keras.layers.Rescaling(scale, offset.tolist(), name="standardize")(pixels)
    columns = [standardized] * len(network.columns)
    for depth, filters in enumerate(network.widths, start=1):
        columns = _convolve(columns, filters, depth, network)
        for layer in _after_convolution(depth, network):
            columns = [layer(column) for column in columns]
    flatten = keras.layers.Flatten()
    return keras.layers.Concatenate(name="columns")([flatten(column) for column in columns])


def classifier_options(network: Sicnn) -> dict[str, Any]:
    return _init_options(network, _DEVIATION)


def grow(model: ImageClassifier, single: ImageClassifier, network: Sicnn) -> None:
    """Give `model` the filters and the classifier of its canonical column, trained as `single`.

    The classifier starts at zero for the other columns, so both models give the same answers.
    """
    _copy_filters(single.reader, model.reader)
    kernel, bias = single.head.classifier.get_weights()
    kernels = np.zeros((len(network.columns), *kernel.shape), kernel.dtype)
    kernels[_canonical(network)] = kernel
    model.head.classifier.set_weights([np.concatenate(kernels), bias])


def shrink(model: ImageClassifier, single: ImageClassifier, network: Sicnn) -> None:
    """Give `single` the weights of `model`'s canonical column: the inverse of `grow`."""
    _copy_filters(model.reader, single.reader)
    kernel, bias = model.head.classifier.get_weights()
    own = np.split(kernel, len(network.columns))[_canonical(network)]
    single.head.classifier.set_weights([own, bias])


def _copy_filters(source: keras.Model, target: keras.Model) -> None:
    for layer in source.layers:
        if isinstance(layer, TiedColumnsConv):
            target.get_layer(layer.name).set_weights(layer.get_weights())


def _canonical(network: Sicnn) -> int:
    """The column of the canonical size or, if there is none, the nearest."""
    return int(np.argmin(np.abs(np.subtract(network.column_sizes, network.kernel_size))))


def _convolve(
    columns: list[keras.KerasTensor], filters: int, depth: int, network: Sicnn
) -> list[keras.KerasTensor]:
    deviation = _FIRST_LAYER_DEVIATION if depth == 1 else _DEVIATION
    if network.tied:
        shape = (filters, network.kernel_size, network.column_sizes, network.flip)
        options = _init_options(network, deviation)
        return TiedColumnsConv(*shape, name=f"conv_{depth}", **options)(columns)
    return [
        FastConv(
            filters,
            size,
            padding="same",
            name=f"conv_{depth}_{number}",
            **_init_options(network, deviation),
        )(column)
        for number, (size, column) in enumerate(zip(network.columns, columns, strict=True), start=1)
    ]


def _init_options(network: Sicnn, deviation: float) -> dict[str, Any]:
    if not network.raw_pixels:
        return {}
    return {"kernel_initializer": keras.initializers.RandomNormal(stddev=deviation)}


def _after_convolution(depth: int, network: Sicnn) -> list[keras.Layer]:
    relu, name = keras.layers.ReLU(name=f"relu_{depth}"), f"pool_{depth}"
    if depth == 1:
        # ReLU commutes with max pooling, and afterwards has a quarter of the values.
        layers = [keras.layers.MaxPooling2D(3, 2, "same", name=name), relu]
    else:
        layers = [relu, keras.layers.AveragePooling2D(3, 2, "same", name=name)]
    if network.response_normalization:
        layers.append(ResponseNormalization(name=f"normalize_{depth}"))
    return layers
