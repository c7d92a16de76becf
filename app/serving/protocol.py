"""The paths and answers of TensorFlow Serving's REST API."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.serving import objects
from app.serving.limits import RequestError
from app.serving.loaded import Loaded
from app.serving.repository import Versions
from scaleproof.inference.classifier import Outputs
from scaleproof.inference.session import INPUT, SIGNATURE

_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>|/metadata|:predict|:classify|:regress)"
)
_TYPES = {"float32": "FLOAT", "float64": "DOUBLE", "object": "STRING"}
"""Where TensorFlow's name is not NumPy's."""


@dataclass(frozen=True)
class Target:
    """What a path asks for."""

    name: str
    version: int | None
    action: str
    """Empty for the status, `/metadata` or `:predict`."""


def target(method: str, path: str) -> Target:
    match = _PATH.fullmatch(path)
    if not match or (method == "POST") != match["action"].startswith(":"):
        raise RequestError(f"Malformed request: {method} {path}")
    if match["label"]:
        raise RequestError(f"Unrecognized servable version label: {match['label']}")
    if match["action"] in (":classify", ":regress"):
        raise RequestError(f"The model has no {match['action'][1:]} signature. Use :predict.")
    version = int(match["version"]) if match["version"] else None
    return Target(match["name"], version, match["action"])


def check_signature(name: str) -> None:
    if name not in ("", SIGNATURE):
        raise RequestError(f'Serving signature name: "{name[:100]}" not found in signature def')


def check_embedding(loaded: Loaded, has_boxes: bool) -> None:
    if "embedding" not in loaded.outputs:
        raise RequestError("This model has no output 'embedding'. Leave that field out.")
    if has_boxes:
        raise RequestError("An 'embedding' is of a whole image. Send crops in place of 'boxes'.")


def status(wanted: Target, versions: Versions) -> dict[str, Any]:
    """`GetModelStatusResponse`, in which protobuf writes a 64-bit number as a string."""
    states = [
        {
            "version": str(number),
            "state": "AVAILABLE" if version.is_available else "END",
            "status": {
                "error_code": "OK" if version.is_available else "UNKNOWN",
                "error_message": "" if version.is_available else version.error,
            },
        }
        for number, version in versions.items()
        if wanted.version in (None, number)
    ]
    if not states:
        missing = "any versions" if wanted.version is None else f"version {wanted.version}"
        raise RequestError(f"Could not find {missing} of model {wanted.name}", 404)
    return {"model_version_status": states}


def metadata(name: str, loaded: Loaded) -> dict[str, Any]:
    """`GetModelMetadataResponse`. The key `signature_def` comes twice there too."""
    channels = loaded.predictor.input_shape[-1]
    signature = {
        "inputs": {INPUT: _tensor_info(INPUT, np.dtype(np.uint8), (-1, -1, channels))},
        "outputs": {key: _tensor_info(key, *facts) for key, facts in loaded.outputs.items()},
        "method_name": "tensorflow/serving/predict",
        "defaults": {},
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(loaded.number)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


def _tensor_info(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> dict[str, Any]:
    dims = [{"size": str(size), "name": ""} for size in (-1, *shape)]
    return {
        "name": f"{name}:0",
        "dtype": f"DT_{_TYPES.get(dtype.name, dtype.name.upper())}",
        "tensor_shape": {"dim": dims, "unknown_rank": False},
    }


def columns_of(outputs: Outputs, embedding: bool = False) -> dict[str, list[Any]]:
    """Each output as a list with an item for each image. Objects lose their padding."""
    outputs = {name: each for name, each in outputs.items() if embedding or name != "embedding"}
    found = objects.unpadded(outputs)
    return {name: _values(values) for name, values in outputs.items() if name not in found} | found


def predictions(columns: dict[str, list[Any]], columnar: bool) -> dict[str, Any]:
    """An export has several outputs, so they are always named."""
    if columnar:
        ragged = columns.keys() & objects.PADDING.keys()
        return {"outputs": columns | {name: objects.padded(name, columns[name]) for name in ragged}}
    rows = zip(*columns.values(), strict=True)
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}


def _values(tensor: np.ndarray) -> list[Any]:
    return [each.decode() if isinstance(each, bytes) else each for each in tensor.tolist()]
