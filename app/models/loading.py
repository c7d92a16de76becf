"""Reading a `.keras` file, whoever wrote it."""

import inspect
import json
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import keras

from app.layers.earlier_formats import with_parts
from app.layers.image_classifier import ImageClassifier
from scaleproof.errors import UserError
from scaleproof.wording import first_line

_FROM_KERAS_2 = "Keras 2 wrote it, and Keras 3 cannot rebuild it."
_SINCE_KERAS_3_15 = {
    b'"keras.layers", "class_name": "GroupedQuery': b'"keras.layers", "class_name": "GroupQuery',
    b', "is_stable": true': b"",  # of top_k
    b', "is_stable": false': b"",
}


def load_keras(path: Path, advice: str) -> keras.Model:
    """Load a model to run in float32. No code that is stored in the file is run.

    `advice` ends the message for a file that Keras cannot rebuild.
    """
    if not zipfile.is_zipfile(path):
        raise UserError(
            f"{path} is damaged, or is not in Keras 3's format. "
            f'Save it again with model.save("{path.name}") under Keras 3.'
        )
    try:
        with warnings.catch_warnings(action="ignore"), _as_keras_3_15(path) as readable:
            model = keras.saving.load_model(readable.absolute(), compile=False, safe_mode=True)
            for layer in reversed(model._flatten_layers()):
                _connect_sequential(layer)
    except Exception as error:  # each layer's own code decides what a bad file raises
        cause = _FROM_KERAS_2 if is_from_keras_2(path) else _cause(error)
        raise UserError(f"Cannot load {path}: {cause} {advice}") from error
    for layer in model._flatten_layers():
        _stop_forcing_training(layer)
        _stop_defaulting_to_training(layer)
        if layer.dtype_policy.name.startswith("mixed_"):
            layer.dtype_policy = "float32"
    return model


@contextmanager
def _as_keras_3_15(path: Path) -> Iterator[Path]:
    """The file, or a copy of it without the spellings that only Keras 3.16 reads."""
    with zipfile.ZipFile(path) as archive:
        config = stored = archive.read("config.json")
    for later, earlier in _SINCE_KERAS_3_15.items():
        config = config.replace(later, earlier)
    if config == stored:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder, path.name))
        with zipfile.ZipFile(copy, "a") as archive:
            archive.writestr("config.json", config)  # Of two with one name, the last is read.
        yield copy


def is_from_keras_2(path: Path) -> bool:
    """Whether Keras 2 wrote this `.keras` or HDF5 file."""
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                version = file.attrs["keras_version"]
        else:
            with zipfile.ZipFile(path) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
        return version[:2] in ("2.", b"2.")
    return False


def _connect_sequential(model: keras.Layer) -> None:
    """Early Keras 3 stored a model's one output as a list, which later ones keep.

    A `Sequential` then cannot pass it to its next layer, and is left without a working graph.
    """
    if not isinstance(model, keras.Sequential):
        return
    listed = [
        layer
        for layer in model.layers
        if isinstance(getattr(layer, "_outputs_struct", None), list) and len(layer.outputs) == 1
    ]
    for layer in listed:
        layer._outputs_struct = layer.outputs[0]
    if listed:
        model._maybe_rebuild()


def _stop_forcing_training(layer: keras.Layer) -> None:
    """A call stored with `training=True` would augment or drop out in every prediction."""
    for node in layer._inbound_nodes:
        stored = node.arguments
        if stored.kwargs.get("training") is True:
            del stored.kwargs["training"]
        if isinstance(layer, keras.Model) and stored.args[1:] and stored.args[1] is True:
            stored.args = stored.args[:1]


def _stop_defaulting_to_training(layer: keras.Layer) -> None:
    """Image layers such as `Resizing` default to `training=True`.

    In a bare `model(x)`, Keras 3.15 hands that default on to all later layers. A stored
    `training=False` prevents it, and still gives way to `model(x, training=True)`.
    """
    parameters = (inspect.signature(part.call).parameters for part in layer._flatten_layers())
    if any("training" in each and each["training"].default is True for each in parameters):
        for node in layer._inbound_nodes:
            if len(node.arguments.args) == 1:
                node.arguments.kwargs["training"] = False


def _cause(error: Exception) -> str:
    """Keras's own messages run to pages, and advise turning off its safety check."""
    if "arbitrary code execution" in str(error):
        return "it holds Python code, as a Lambda layer does, and such code is never run here."
    if missing := re.search(r"Could not (?:locate|deserialize) \w+ '([^']+)'", str(error)):
        return f"it needs `{missing[1]}`, a custom layer or function whose code is not in the file."
    return first_line(error)


def load_trained(path: Path) -> ImageClassifier:
    """A run's own `model.keras`."""
    return with_parts(load_keras(path, "Restore the file, or train again."))
