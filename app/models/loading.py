"""Reading a `.keras` file, whoever wrote it."""

import re
import warnings
import zipfile
from pathlib import Path

import keras

from pipelines.errors import UserError
from pipelines.wording import first_line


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
        with warnings.catch_warnings(action="ignore"):
            model = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except Exception as error:  # each layer's own code decides what a bad file raises
        raise UserError(f"Cannot load {path}: {_cause(error)} {advice}") from error
    for layer in model._flatten_layers():
        if layer.dtype_policy.name.startswith("mixed_"):
            layer.dtype_policy = "float32"
    return model


def scales_pixels(model: keras.Model) -> bool:
    """Whether the model has a layer that could bring pixels into its own range."""
    scaling = (keras.layers.Rescaling, keras.layers.Normalization)
    return any(isinstance(layer, scaling) for layer in model._flatten_layers())


def _cause(error: Exception) -> str:
    """Keras's own messages run to pages, and advise turning off its safety check."""
    if "arbitrary code execution" in str(error):
        return "it holds Python code, as a Lambda layer does, and such code is never run here."
    if missing := re.search(r"Could not (?:locate|deserialize) \w+ '([^']+)'", str(error)):
        return f"it needs `{missing[1]}`, a custom layer or function whose code is not in the file."
    return first_line(error)


def load_trained(path: Path) -> keras.Model:
    """A run's own `model.keras`."""
    return load_keras(path, "Restore the file, or train again.")
