"""ONNX and LiteRT files. Both take uint8 `images` at the input size, and give no `label`."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from app.exporting.graph import frozen
from app.inference.classifier import Forward
from pipelines.errors import UserError


@dataclass(frozen=True)
class Converter:
    """One more file for a version's folder."""

    title: str
    extra: str
    modules: tuple[str, ...]
    file_name: str
    convert: Callable[[keras.Model], bytes]
    load: Callable[[bytes], Forward]

    def check_installed(self) -> None:
        if not all(importlib.util.find_spec(module) for module in self.modules):
            raise UserError(
                f"Writing the {self.title} needs more packages. "
                f"In the checkout: pip install -e '.[{self.extra}]'"
            )

    def write(self, model: keras.Model, folder: Path) -> Forward:
        """Write the file, and return it as its own runtime has read it back."""
        path = folder / self.file_name
        try:
            path.write_bytes(self.convert(model))
            return self.load(path.read_bytes())
        except OSError:
            raise
        except Exception as error:  # Each converter and runtime has exceptions of its own.
            raise UserError(
                f"This network does not convert to the {self.title}; its SavedModel is not "
                f"affected. The converter said: {str(error).strip()[:500]}"
            ) from error


def _function(model: keras.Model, batch_size: int | None) -> Any:
    # One form for every batch size leaves the graph without branches, which runtimes prefer.
    classify = frozen(model, batch_size=1)
    images = tf.TensorSpec((batch_size, *model.input_shape[1:]), tf.uint8, name="images")
    return tf.function(
        classify,
        input_signature=[images],
        autograph=False,
    )


def _to_onnx(model: keras.Model) -> bytes:
    import tf2onnx

    function = _function(model, batch_size=None)
    converted, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=17)
    return converted.SerializeToString()


def _load_onnx(content: bytes) -> Forward:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))


def _to_litert(model: keras.Model) -> bytes:
    # The converter crashes on a matrix product whose number of columns follows a free batch size.
    function = _function(model, batch_size=1)
    owner = tf.Module()  # The converter writes a signature only for a function with an owner.
    owner.function = function
    concrete = function.get_concrete_function()
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner).convert()


def _load_litert(content: bytes) -> Forward:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=content).get_signature_runner("serving_default")

    def classify(images: np.ndarray) -> dict[str, np.ndarray]:
        answers = [run(images=one) for one in images[:, None]]
        return {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}

    return classify


CONVERTERS = {
    "onnx": Converter(
        "ONNX model", "onnx", ("tf2onnx", "onnxruntime"), "model.onnx", _to_onnx, _load_onnx
    ),
    "litert": Converter(
        "LiteRT model", "litert", ("ai_edge_litert",), "model.tflite", _to_litert, _load_litert
    ),
}
