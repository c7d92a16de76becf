"""A SavedModel in TensorFlow's session loader, which is how TensorFlow Serving runs one.

Unlike `tf.saved_model.load`, it gives each model a graph of its own, so that a server gets the
memory back when it drops a version. Importing this module does not import TensorFlow.
"""

import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from scaleproof.cluster.files import by_content, files_in
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Outputs
from scaleproof.tensorflow_setup import loaded_tensorflow, use_full_precision
from scaleproof.wording import first_line

SIGNATURE = "serving_default"
INPUT = "images"
LARGE_BATCH = 33
"""A graph may hold other operations for large batches. This many images always reach them."""


class ModelSession:
    """Runs `serving_default`. Threads may share one."""

    def __init__(self, folder: Path) -> None:
        tf = loaded_tensorflow()
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        from scaleproof.inference.frozen_weights import load_saved_model

        use_full_precision()
        self._folder = folder.resolve()
        config = tf.compat.v1.ConfigProto(gpu_options={"allow_growth": True})
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        # Left open, its callable is released after TensorFlow's modules at exit, with a traceback.
        weakref.finalize(self, self._session.close)
        try:
            with _literal(folder) as path:
                meta_graph = load_saved_model(self._session, Path(path))
        # Damage surfaces as whatever the protobuf, graph or checkpoint reader happens to raise.
        except Exception as error:
            reason = first_line(error)
            raise UserError(f"Cannot load {folder}: {reason} Export the run again.") from error
        self.signature = type(meta_graph.signature_def[SIGNATURE])()
        self.signature.CopyFrom(meta_graph.signature_def[SIGNATURE])
        if list(self.signature.inputs) != [INPUT] or "probabilities" not in self.signature.outputs:
            raise UserError(f"{folder} has no `{SIGNATURE}` from `{INPUT}` to `probabilities`.")
        self.outputs = sorted(self.signature.outputs)
        # `Session.run` and `make_callable` sort out their arguments on every call, which is a
        # fifth of a small one.
        self._call = self._session._make_callable_from_options(
            CallableOptions(
                feed=[self.signature.inputs[INPUT].name],
                fetch=[self.signature.outputs[name].name for name in self.outputs],
            )
        )

    def __reduce__(self) -> tuple[Any, ...]:
        files = [self._folder / "saved_model.pb", *files_in(self._folder / "variables")]
        return by_content(ModelSession, self._folder, files)

    def run(self, images: np.ndarray) -> Outputs:
        """Every output, by name, for uint8 images (n, height, width, channels)."""
        if images.dtype != np.uint8:  # A session would cast pixels from 0 to 1 to black.
            raise TypeError(f"Images must be uint8, not {images.dtype}.")
        return dict(zip(self.outputs, self._call(images), strict=True))


@contextmanager
def _literal(folder: Path) -> Iterator[str]:
    """TensorFlow reads a checkpoint's path first as a pattern and then as it is written, so
    `models [old]` cannot be escaped. It is copied, since Windows may forbid a link.
    """
    if not set(folder.as_posix()) & set("*?[\\"):
        yield str(folder)
        return
    with TemporaryDirectory() as scratch:
        shutil.copyfile(folder / "saved_model.pb", Path(scratch, "saved_model.pb"))
        shutil.copytree(folder / "variables", Path(scratch, "variables"))
        yield scratch
