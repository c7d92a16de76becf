"""Importing and configuring TensorFlow. Importing this module does neither."""

import gc
import importlib
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from scaleproof.installation import missing_packages_explained

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
"""NVIDIA's driver, that of Windows under WSL, and AMD's."""
_PLUGINS = "tensorflow-plugins"
"""The folder in which TensorFlow looks for other devices, such as Apple's."""


def load_tensorflow(*, with_keras: bool = True) -> None:
    """Import TensorFlow without its start-up noise. Call it after parsing: it takes seconds.

    Setting `TF_CPP_MIN_LOG_LEVEL=0` brings the noise back, to debug a GPU that is not found.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Otherwise the first operation, or the first session, reserves nearly all of every GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    enable_onednn()
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    with ExitStack() as undo:
        if is_quiet:
            undo.enter_context(_native_stderr_discarded())
        if gc.isenabled():  # Collecting would take a third of the import's time.
            gc.disable()
            undo.callback(gc.enable)
        if not with_keras and "keras" not in sys.modules:
            # TensorFlow imports Keras if it can, which takes another third.
            sys.modules["keras"] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, "keras")
        import tensorflow as tf

        tf.config.list_physical_devices()
    if is_quiet:
        tf.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
    if with_keras:  # It has read the user's keras.json.
        importlib.import_module("keras").config.set_image_data_format("channels_last")


def enable_onednn() -> None:
    """Without AVX-512, TensorFlow would leave oneDNN off. Call it before TensorFlow's import."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def may_see_gpu() -> bool:
    """Whether TensorFlow and a GPU's driver or plug-in are installed. It imports nothing."""
    has_driver = any(map(os.path.exists, _GPU_DEVICES))
    has_driver &= os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    return bool((has_driver or find_spec(_PLUGINS)) and find_spec("tensorflow"))


def sees_gpu() -> bool:
    return may_see_gpu() and bool(loaded_tensorflow().config.get_visible_devices("GPU"))


@missing_packages_explained()
def loaded_tensorflow() -> Any:
    """The module. Only a first import gets the settings of `load_tensorflow`."""
    if not sys.modules.get("tensorflow"):
        load_tensorflow(with_keras=False)
    return importlib.import_module("tensorflow")


def use_full_precision() -> None:
    """On recent GPUs TensorFlow would otherwise round float32 products to 10 bits."""
    import tensorflow as tf

    tf.config.experimental.enable_tensor_float_32_execution(False)


@contextmanager
def _native_stderr_discarded() -> Iterator[None]:
    """TensorFlow's C++ writes some lines before it reads any setting for its log level."""
    sys.stderr.flush()
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
