"""A command owns its process. A call from Python borrows it, and puts its settings back."""

import logging
import os
import random
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain

import numpy as np
from PIL import Image

from scaleproof.errors import UserError
from scaleproof.installation import missing_packages_explained
from scaleproof.notes import logger_shown
from scaleproof.packages import PACKAGES, loggers_of
from scaleproof.tensorflow_setup import load_tensorflow

_VARIABLES = ("KERAS_BACKEND", "TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS")
_KERAS_SEEDS = ("global_random_seed", "global_seed_generator")

_lock = threading.Lock()
_borrowers: Counter[Hashable] = Counter()
_undo: dict[Hashable, ExitStack] = {}


@contextmanager
def borrowed(*packages: str, tensorflow: bool = False) -> Iterator[None]:
    """Show notes, also those of these `packages`, and set up the libraries as a command would."""
    with missing_packages_explained(), ExitStack() as held:
        for name in chain(["scaleproof"], *map(loggers_of, PACKAGES if tensorflow else packages)):
            held.enter_context(_shared(logger_shown, name))
        held.enter_context(_shared(_pillow_set_up))
        if tensorflow:
            held.enter_context(_shared(_tensorflow_set_up))
            import keras

            held.callback(keras.config.set_dtype_policy, keras.config.dtype_policy())
            keras.config.set_dtype_policy("float32")  # Keras keeps one for each thread.
        yield


@contextmanager
def _shared(setting: Callable[..., AbstractContextManager[None]], *args: str) -> Iterator[None]:
    """Threads may overlap: the first to come changes the setting, and the last restores it."""
    key = (setting, args)
    with _lock:
        if not _borrowers[key]:
            _undo[key] = ExitStack()
            _undo[key].enter_context(setting(*args))
        _borrowers[key] += 1
    try:
        yield
    finally:
        with _lock:
            _borrowers[key] -= 1
            if not _borrowers[key]:
                _undo.pop(key).close()


@contextmanager
def seeds_kept() -> Iterator[None]:
    """Building a model seeds every global generator, and the caller's numbers would then repeat."""
    import tensorflow as tf
    from keras.src.backend.common import global_state
    from tensorflow.python.eager import context

    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(tf.random.set_seed, context.global_seed())
        for name in _KERAS_SEEDS:
            before = global_state.get_global_attribute(name)
            undo.callback(global_state.set_global_attribute, name, before)
        yield


@contextmanager
def _pillow_set_up() -> Iterator[None]:
    before = Image.MAX_IMAGE_PIXELS
    try:
        from scaleproof.images import MAX_PIXELS

        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


@contextmanager
def _tensorflow_set_up() -> Iterator[None]:
    with ExitStack() as undo:
        _import_tensorflow(undo)
        import keras
        import tensorflow as tf

        config, experimental = keras.config, tf.config.experimental
        undo.callback(config.set_image_data_format, config.image_data_format())
        config.set_image_data_format("channels_last")
        undo.callback(config.set_floatx, config.floatx())
        config.set_floatx("float32")
        rounds = experimental.tensor_float_32_execution_enabled()
        undo.callback(experimental.enable_tensor_float_32_execution, rounds)
        yield


def _import_tensorflow(undo: ExitStack) -> None:
    for logger in map(logging.getLogger, ("tensorflow", "absl")):
        undo.callback(logger.setLevel, logger.level)
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
            logger.setLevel(logging.ERROR)
    if not sys.modules.get("keras"):
        for name in _VARIABLES:
            undo.callback(_set_variable, name, os.environ.get(name))
        load_tensorflow()
    elif (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise UserError(
            f"Keras was imported with the {backend} back end, and scaleproof needs tensorflow. "
            "Restart Python with KERAS_BACKEND=tensorflow, or use the scaleproof command."
        )


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
