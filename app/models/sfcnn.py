"""SFCNN (Kumar and Sharma 2021): a filter pyramid in front of LeNet5."""

from typing import Any

import keras

from app.layers import StackedFiltersConv
from app.models import lenet5
from app.models.task import Task
from app.recipes.networks import Sfcnn


def features(pixels: keras.KerasTensor, network: Sfcnn, task: Task) -> keras.KerasTensor:
    pyramid = StackedFiltersConv(
        network.filters,
        network.factors,
        network.kernel_sizes,
        gradient=network.gradient,
        interpolation=network.interpolation,
        activation="relu" if network.relu else None,
        name="pyramid",
        **lenet5.init_options(network),
    )
    return lenet5.trunk(pyramid(lenet5.standardize(pixels, network, task)), network)


def classifier_options(network: Sfcnn) -> dict[str, Any]:
    return lenet5.init_options(network)
