"""SiCNN (Xu et al. 2014): tied columns of the network in Hinton et al. 2012."""

import keras
import numpy as np

from app.layers import ResponseNormalization, TiedColumnsConv
from app.models.task import Task
from app.recipes.networks import Sicnn


def features(pixels: keras.KerasTensor, network: Sicnn, task: Task) -> keras.KerasTensor:
    # The mean image is subtracted, as published; the division suits Keras's initializers.
    scale = 1 / task.pixel_std
    offset = -scale * np.broadcast_to(task.mean_image, task.input_shape)
    columns = keras.layers.Rescaling(scale, offset.tolist(), name="standardize")(pixels)
    for depth, filters in enumerate(network.widths, start=1):
        columns = TiedColumnsConv(
            filters, network.kernel_size, network.column_sizes, network.flip, name=f"conv_{depth}"
        )(columns)
        for layer in _after_convolution(depth, network):
            columns = [layer(column) for column in columns]
    flatten = keras.layers.Flatten()
    return keras.layers.Concatenate(name="columns")([flatten(column) for column in columns])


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
