"""LeNet5, as in Table 2 of Kumar and Sharma 2021."""

import keras
import numpy as np

from app.layers import FastConv
from app.models.task import Task
from app.recipes.networks import LeNet5


def features(pixels: keras.KerasTensor, network: LeNet5, task: Task) -> keras.KerasTensor:
    return trunk(standardize(pixels, task))


def standardize(pixels: keras.KerasTensor, task: Task) -> keras.KerasTensor:
    """Zero mean and unit spread over the training images."""
    offset = -float(np.mean(task.mean_image)) / task.pixel_std
    return keras.layers.Rescaling(1 / task.pixel_std, offset, name="standardize")(pixels)


def trunk(maps: keras.KerasTensor) -> keras.KerasTensor:
    """Everything before the last dense layer."""
    # The paper pads 28 pixels up to the 32 that LeNet5 was drawn for.
    first_padding = 2 if min(maps.shape[1:3]) < 32 else 0
    for index, (filters, padding) in enumerate([(6, first_padding), (16, 1)], start=1):
        maps = FastConv(filters, 5, padding=padding, name=f"conv_{index}")(maps)
        # ReLU commutes with max pooling, and afterwards has a quarter of the values.
        maps = keras.layers.MaxPooling2D(2, name=f"pool_{index}")(maps)
        maps = keras.layers.ReLU(name=f"relu_{index}")(maps)
    maps = FastConv(120, 5, activation="relu", name="conv_3")(maps)
    return keras.layers.Dense(84, activation="relu", name="dense")(keras.layers.Flatten()(maps))
