"""Importing this makes TensorFlow's traced functions picklable, as SavedModels.

A worker so runs the very graph that this process would, and traces nothing itself.
"""

import copyreg
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tensorflow as tf

from scaleproof.cluster.files import by_content, files_in


def _reduce(function: Any) -> tuple[Any, ...]:
    module = tf.Module()
    module.function, module.weights = function, list(function.variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with TemporaryDirectory() as scratch:
        tf.saved_model.save(module, scratch, signatures={}, options=options)
        return by_content(_load, Path(scratch), files_in(Path(scratch)))


def _load(folder: Path) -> Callable[..., Any]:
    module = tf.saved_model.load(str(folder))  # It owns the variables, so it must stay alive.
    return lambda *values: module.function(*map(tf.convert_to_tensor, values))


_example = tf.function(lambda: 0, autograph=False)
copyreg.pickle(type(_example), lambda function: _reduce(function.get_concrete_function()))
copyreg.pickle(type(_example.get_concrete_function()), _reduce)
