"""LeNet5, as in Table 2 of Kumar and Sharma 2021."""

from typing import Any

import keras
import numpy as np

from app.layers import FastConv
from app.models.task import Task
from app.recipes.networks import LeNet5, Sfcnn


def features(pixels: keras.KerasTensor, network: LeNet5, task: Task) -> keras.KerasTensor:
    return trunk(standardize(pixels, network, task), network)


def classifier_options(network: LeNet5) -> dict[str, Any]:
    return init_options(network)


def init_options(network: LeNet5 | Sfcnn) -> dict[str, Any]:
    """The options of one layer. PyTorch draws weights evenly within 1 / sqrt(fan-in) of zero."""
    if not network.pytorch_defaults:
        return {}
    return {"kernel_initializer": keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")}


def standardize(
    pixels: keras.KerasTensor, network: LeNet5 | Sfcnn, task: Task
) -> keras.KerasTensor:
    """Zero mean and unit spread over the training images, or else from -1 to 1."""
    centre, spread = float(np.mean(task.mean_image)), task.pixel_std
    if network.pytorch_defaults:
        centre = spread = 127.5
    return keras.layers.Rescaling(1 / spread, -centre / spread, name="standardize")(pixels)


def trunk(maps: keras.KerasTensor, network: LeNet5 | Sfcnn) -> keras.KerasTensor:
    """Everything before the last dense layer."""
    # The paper pads 28 pixels up to the 32 that LeNet5 was drawn for.
    first_padding = 2 if min(maps.shape[1:3]) < 32 else 0
    for index, (filters, padding) in enumerate([(6, first_padding), (16, 1)], start=1):
        name = f"conv_{index}"
        maps = FastConv(filters, 5, padding=padding, name=name, **init_options(network))(maps)
        # ReLU commutes with max pooling, and afterwards has a quarter of the values.
        maps = keras.layers.MaxPooling2D(2, name=f"pool_{index}")(maps)
        maps = keras.layers.ReLU(name=f"relu_{index}")(maps)
    maps = FastConv(120, 5, activation="relu", name="conv_3", **init_options(network))(maps)
    dense = keras.layers.Dense(84, activation="relu", name="dense", **init_options(network))
    return dense(keras.layers.Flatten()(maps))
