"""A `.keras` file, a SavedModel or an ONNX file as a function of one array."""

import ast
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, SupportsIndex

import keras
import numpy as np
import tensorflow as tf

from app.inference.conversion import keras_2_advice
from app.inference.trained import traced
from app.layers.earlier_formats import has_parts, with_parts
from app.models.backbones.scaling import is_ours, takes_raw_pixels
from app.models.loading import is_from_keras_2, load_keras
from app.runs.run import stamp_of
from scaleproof.cluster.files import by_content, files_in
from scaleproof.detection import Detection
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Forward, Outputs
from scaleproof.inference.onnx_files import OnnxSession
from scaleproof.wording import first_line

_AS_SAVED_MODEL = 'In the program that defines it, call model.export("folder") and score that.'
_ONNX_TYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Graph:
    call: Callable[[np.ndarray], Outputs]
    """From float32 in the input's shape to the outputs that are floats, by name."""
    input: tf.TensorSpec
    parameters: int | None = None
    stated: dict[str, Any] = field(default_factory=dict)
    """Those of the `ForeignSettings` that the file gives itself."""
    reads_originals: bool = False
    """`call` also takes images of other sizes than the input's, and looks closer at them."""
    own: Forward | None = None
    """If it is ours and scans or says unknown: from uint8 images to all of an export's outputs."""
    scans: bool = False
    detection: Detection | None = None
    scales_pixels: bool = False
    """Its first layers are made for pixels from 0 to 255."""
    is_ours: bool = False
    """It has the names that scaleproof gives, so a run trained it."""
    has_record: bool = False
    """The file lists the images that it has seen."""
    path: Path | None = None
    """Of a .keras file or a SavedModel. `call` traces on demand, so a pickle holds the files."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if not (path := self.path):
            return super().__reduce_ex__(protocol)
        return by_content(_reopened, path, files_in(path) if path.is_dir() else [path])

    @property
    def implied_range(self) -> tuple[float, float] | None:
        """Black and white, if the input's type or the first layers show them."""
        if self.input.dtype == tf.int8:  # as quantised models take images
            return (-128, 127)
        return (0, 255) if self.scales_pixels or self.input.dtype.is_integer else None


def keras_graph(path: Path) -> Graph:
    model = load_keras(path, keras_2_advice(path) if is_from_keras_2(path) else _AS_SAVED_MODEL)
    inputs = getattr(model, "inputs", None) or []
    if not has_parts(model):
        _check_one_input(path, len(inputs))
    has_record, task = stamp_of(path, "seen") is not None, stamp_of(path, "task")
    stated = {"class_order": tuple(task["class_names"]), "fit": task["fit"]} if task else {}
    known = partial(
        Graph,
        path=path.absolute(),
        stated=stated,
        scales_pixels=has_record or takes_raw_pixels(model),
        is_ours=has_record or is_ours(model),
        has_record=has_record,
    )
    if has_parts(model):  # a copy of a run's model.keras
        own = with_parts(model)
        spec = tf.TensorSpec((None, *own.look_shape))
        stated |= {"fit": own.first_look.fit} if own.first_look else {}
        answers = _traced(own.answers, spec)
        forward = traced(own) if own.scans or own.bank else None
        known = partial(known, reads_originals=own.reads_originals, detection=own.detection)
        return known(answers, spec, own.count_params(), own=forward, scans=own.scans)

    def call(images: tf.Tensor) -> dict[str, Any]:
        as_declared = getattr(model, "input", inputs[0])  # perhaps in a list or a dictionary
        outputs = model(keras.tree.map_structure(lambda _: images, as_declared), training=False)
        if isinstance(outputs, dict) and not any(map(keras.tree.is_nested, outputs.values())):
            return outputs
        names = [tensor._keras_history.operation.name for tensor in model.outputs]
        if len(set(names)) < len(names):  # one layer gives several
            names = [f"output_{number}" for number in range(len(names))]
        return dict(zip(names, keras.tree.flatten(outputs), strict=True))

    spec = tf.TensorSpec(inputs[0].shape, inputs[0].dtype)
    return known(_traced(call, spec), spec, model.count_params())


def open_saved_model(folder: Path) -> Any:
    try:
        return tf.saved_model.load(str(folder.absolute()))
    except Exception as error:  # the protobuf, graph and checkpoint readers each have their own
        raise UserError(f"Cannot load {folder}: {first_line(error)} Export it again.") from error


def saved_model_graph(folder: Path, loaded: Any) -> Graph:
    names = list(loaded.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise UserError(f"{folder} has no `serving_default` signature. {_AS_SAVED_MODEL}")
    name = "serving_default" if "serving_default" in names else names[0]
    inputs = loaded.signatures[name].structured_input_signature[1]
    _check_one_input(folder, len(inputs))
    ((key, spec),) = inputs.items()
    # Reached through `loaded`, which owns the weights and so must stay alive.
    call = _traced(lambda images: loaded.signatures[name](**{key: images}), spec)
    outputs = set(loaded.signatures[name].structured_outputs)
    is_ours = _has_our_names(key, spec, outputs, "label" in outputs)
    return Graph(call, spec, is_ours=is_ours, path=folder.resolve())


def _reopened(path: Path) -> Graph:
    return saved_model_graph(path, open_saved_model(path)) if path.is_dir() else keras_graph(path)


def onnx_graph(path: Path, session: OnnxSession) -> Graph:
    _check_one_input(path, len(session.inputs))
    declared = session.inputs[0]
    shape = [size if isinstance(size, int) and size > 0 else None for size in declared.shape]
    element = declared.type.removeprefix("tensor(").removesuffix(")")
    try:
        dtype = tf.as_dtype(_ONNX_TYPES.get(element, element))
    except TypeError as error:
        raise UserError(f"{path} takes a {declared.type}, not a batch of images.") from error

    stated: dict[str, Any] = {}
    if names := _class_names(session.metadata.get("names", "")):
        stated["class_order"] = names
    if session.metadata.get("author") == "Ultralytics":
        if (task := session.metadata.get("task", "classify")) != "classify":
            raise UserError(f"{path} is an Ultralytics `{task}` model. Give a `classify` model.")
        stated |= {"pixel_range": (0, 1), "fit": "crop"}  # as its `classify_transforms` has it
        match shape, _literal(session.metadata.get("imgsz", "")):
            case [_, _, None, None], [int(height), int(width)]:
                shape[2:] = height, width

    def call(images: np.ndarray) -> Outputs:
        outputs = session.run(tf.saturate_cast(images, dtype).numpy())
        return {
            name: output.astype(np.float32)
            for name, output in outputs.items()
            if isinstance(output, np.ndarray) and output.dtype.kind == "f"
        }

    spec, outputs = tf.TensorSpec(shape, dtype), set(session.outputs)
    has_our_marks = "label" in outputs or session.producer == "tf2onnx"  # no label up to 0.4
    ours = _has_our_names(declared.name, spec, outputs, has_our_marks)
    return Graph(call, spec, stated=stated, is_ours=ours)


def _has_our_names(name: str, spec: tf.TensorSpec, outputs: set[str], is_marked: bool) -> bool:
    return is_marked and (name, spec.dtype) == ("images", tf.uint8) and "probabilities" in outputs


def _traced(
    call: Callable[[tf.Tensor], dict[str, Any]], spec: tf.TensorSpec
) -> Callable[[np.ndarray], Outputs]:
    @tf.function(autograph=False)
    def floats(images: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = call(tf.saturate_cast(images, spec.dtype)).items()
        return {name: tf.cast(each, tf.float32) for name, each in outputs if each.dtype.is_floating}

    def run(images: np.ndarray) -> Outputs:
        # The model sees the size of its images, and is traced once for batches of any length.
        function = floats.get_concrete_function(tf.TensorSpec((spec.shape[0], *images.shape[1:])))
        return {name: each.numpy() for name, each in function(tf.constant(images)).items()}

    return run


def _check_one_input(path: Path, count: int) -> None:
    if count != 1:
        raise UserError(f"{path} has {count} inputs. It needs one, for a batch of images.")


def _class_names(text: str) -> tuple[str, ...]:
    """Ultralytics writes `str({0: "cat", 1: "dog"})`. A list will do too."""
    names = _literal(text)
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[number] for number in range(len(names))]
    if not isinstance(names, list):
        return ()
    return tuple(unicodedata.normalize("NFC", str(name)) for name in names)


def _literal(text: str) -> Any:
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return None
