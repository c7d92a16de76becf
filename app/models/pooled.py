"""`sicnn-pooled`: the residual network in tied columns, and the gate that picks among them."""

from typing import Any

import keras

from app.layers.looks.first_look import FirstLook
from app.layers.papers.column_gate import ColumnGate
from app.layers.papers.pooled_columns import ColumnWindows
from app.models.convnet import classifier_options, features
from app.models.task import Task
from app.recipes.networks import PooledColumns
from scaleproof.errors import UserError

__all__ = ["classifier_options", "features", "looks"]

_SIDE_OF_LAST_MAP, _MOST_DOUBLINGS, _DENSE_UNITS = 4, 2, 128


def looks(network: PooledColumns, task: Task) -> dict[str, Any]:
    """The parts of a `PooledClassifier` that come before its reader."""
    if task.fit == "pad":
        raise UserError(
            "sicnn-pooled cannot use --fit pad: its gate would measure the black bars instead of "
            "the object. Use --fit stretch or --fit crop."
        )
    gate = ColumnGate(
        _gate_network(network, task),
        network.columns_per_octave,
        network.read_columns,
        network.recentre,
        task.shift,
        name="gate",
    )
    return {
        "first_look": FirstLook(task.input_shape[:2], task.fit, name="first_look"),
        "locator": gate,
        "closer_look": ColumnWindows(network.masked, name="closer_look"),
        "closer_share": 1.0,
    }


def _gate_network(network: PooledColumns, task: Task) -> keras.Model:
    pixels = keras.Input(task.input_shape)
    x, depth = keras.layers.Rescaling(1 / 127.5, -1)(pixels), 0
    while not depth or max(x.shape[1:3]) > _SIDE_OF_LAST_MAP:
        filters = network.gate_filters * 2 ** min(depth, _MOST_DOUBLINGS)
        x = _activate(keras.layers.Conv2D(filters, 3 if depth else 4, 2, "same", use_bias=False)(x))
        depth += 1
    x = _activate(keras.layers.Dense(_DENSE_UNITS, use_bias=False)(keras.layers.Flatten()(x)))
    logits = keras.layers.Dense(network.columns, kernel_initializer="zeros")(x)
    return keras.Model(pixels, logits, name="gate_network")


def _activate(x: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9, scale=False)(x))
