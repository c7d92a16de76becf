"""From a network's settings to the file in this package that its `architecture` names."""

import importlib
from types import ModuleType
from typing import Any, TypeAlias

import keras

from app.models.task import Task
from app.recipes.networks import Network

Features: TypeAlias = keras.KerasTensor | tuple[keras.KerasTensor, keras.KerasTensor]
"""What the last layer reads, with a class map's logits if there is one."""


def features(pixels: keras.KerasTensor, network: Network, task: Task) -> Features:
    return _module(network).features(pixels, network, task)


def classifier_options(network: Network) -> dict[str, Any]:
    return getattr(_module(network), "classifier_options", lambda _: {})(network)


def _module(network: Network) -> ModuleType:
    return importlib.import_module(f"app.models.{network.architecture}")
