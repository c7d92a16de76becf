"""ONNX and LiteRT files. Both take uint8 `images`, and carry class names and licences."""

import importlib.util
import io
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from app.exporting.graph import even_if_empty
from app.inference.trained import Calls, frozen
from app.layers.backbones.transformer import blocks_of
from app.models import ImageClassifier
from scaleproof.errors import UserError
from scaleproof.inference import labels
from scaleproof.inference.classifier import Forward
from scaleproof.inference.exports import LICENSES_KEY, QUANTIZATION_KEY, ModelCard


@dataclass(frozen=True)
class Converter:
    """One more file for a version's folder."""

    title: str
    extra: str
    modules: tuple[str, ...]
    file_name: str
    convert: Callable[[ImageClassifier, ModelCard, Mapping[str, str]], bytes]
    load: Callable[[bytes], Forward]
    takes_any_size: bool = False

    def check(self, model: ImageClassifier) -> None:
        if model.scans and not self.takes_any_size:
            other = "--close-ups" if model.detection else "--no-scan"
            raise UserError(
                f"A {self.title} takes one fixed input size, and this model scans each photo at "
                f"its own. Use --format onnx, or train with {other}."
            )
        if not all(importlib.util.find_spec(module) for module in self.modules):
            raise UserError(
                f"Writing the {self.title} needs more packages. "
                f"In the checkout: pip install -e '.[{self.extra}]'"
            )

    def write(
        self,
        model: ImageClassifier,
        card: ModelCard,
        folder: Path,
        metadata: Mapping[str, str] | None = None,
    ) -> Forward:
        """Write the file, and return it as its own runtime has read it back."""
        path = folder / self.file_name
        try:
            path.write_bytes(self.convert(model, card, metadata or {}))
            return self.load(path.read_bytes())
        except OSError:
            raise
        except Exception as error:  # Each converter and runtime has exceptions of its own.
            raise UserError(
                f"This network does not convert to the {self.title}; its SavedModel is not "
                f"affected. The converter said: {str(error).strip()[:500]}"
            ) from error


def _function(
    model: ImageClassifier,
    shape: tuple[int | None, ...],
    name: str,
    calls: Calls | None = None,
) -> Any:
    # One form for every batch size leaves the graph without branches, which runtimes prefer.
    classify = frozen(model, 1, calls=calls)
    if model.scans:
        classify = partial(even_if_empty, classify)
    images = tf.TensorSpec(shape, tf.uint8, name=name)
    return tf.function(classify, input_signature=[images], autograph=False)


def _to_onnx(model: ImageClassifier, card: ModelCard, metadata: Mapping[str, str]) -> bytes:
    from app.exporting.onnx_blocks import fill_in, placeholders
    from app.exporting.onnx_graph import to_onnx

    name = "images" if card.reads_originals else "fitted"
    blocks = blocks_of(model)
    network = _function(model, model.input_shape, name, placeholders(blocks))
    converted = to_onnx(network, card, metadata)
    fill_in(converted.graph, blocks, int8=QUANTIZATION_KEY in metadata)
    return converted.SerializeToString()


def _load_onnx(content: bytes) -> Forward:
    from scaleproof.inference.onnx_files import OnnxSession

    return OnnxSession(content).run


def _to_litert(model: ImageClassifier, card: ModelCard, metadata: Mapping[str, str]) -> bytes:
    for block in blocks_of(model):
        block.gelu = tf.nn.gelu  # LiteRT has no erf, but knows this spelling
    # The converter crashes on a matrix product whose number of columns follows a free batch size.
    network = _function(model, (1, *card.input_shape), "images")
    label_names: list[str] = []

    @tf.function(input_signature=network.input_signature, autograph=False)
    def function(images: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = network(images)
        label_names[:], chosen = labels.choose(outputs, card.class_names, tf)
        # Several of LiteRT's interfaces have no strings, so the label is a line of labels.txt.
        return outputs | (
            {"label_index": tf.cast(chosen, tf.int32)} if "is_known" in outputs else {}
        )

    owner = tf.Module()  # The converter writes a signature only for a function with an owner.
    owner.function = function
    concrete = function.get_concrete_function()
    file = io.BytesIO(tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner).convert())
    # LiteRT's own way to pack files with a model: a zip archive after it.
    with zipfile.ZipFile(file, "a") as archive:
        lines = (" ".join(name.splitlines()) + "\n" for name in label_names)
        archive.writestr("labels.txt", "".join(lines))
        archive.writestr("model.json", card.model_dump_json(indent=2))
        if LICENSES_KEY in metadata:
            archive.writestr("LICENSES.txt", metadata[LICENSES_KEY])
    return file.getvalue()


def _load_litert(content: bytes) -> Forward:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=content).get_signature_runner("serving_default")

    def classify(images: np.ndarray) -> dict[str, np.ndarray]:
        answers = [run(images=one) for one in images[:, None]]
        return {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}

    return classify


CONVERTERS = {
    "onnx": Converter("ONNX model", "onnx", ("tf2onnx",), "model.onnx", _to_onnx, _load_onnx, True),
    "litert": Converter(
        "LiteRT model", "litert", ("ai_edge_litert",), "model.tflite", _to_litert, _load_litert
    ),
}
