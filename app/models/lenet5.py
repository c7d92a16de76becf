"""LeNet5, as in Table 2 of Kumar and Sharma 2021."""

import keras

from app.models.task import Task
from app.recipes.networks import LeNet5


def features(pixels: keras.KerasTensor, network: LeNet5, task: Task) -> keras.KerasTensor:
    x = keras.layers.Rescaling(1 / 64, -2)(pixels)
    x = keras.layers.Conv2D(6, 5, padding="same", activation="relu")(x)
    x = keras.layers.MaxPooling2D(4)(x)
    return keras.layers.Dense(84, activation="relu")(keras.layers.Flatten()(x))
