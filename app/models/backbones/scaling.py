"""What a preset's files or a model's first layers say of the pixels that it takes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from app.layers.earlier_formats import has_parts
from scaleproof.errors import UserError
from scaleproof.wording import first_line

Scaling = tuple[list[float], list[float]]
"""Scale and offset of each channel."""

_ARCHITECTURES = {"lenet5", "sfcnn", "sicnn", "maxout", "convnet", "pretrained", "robust"}
_SMALLEST, _LARGEST = 32, 512
"""A divisor or a mean between these makes sense only for pixels from 0 to 255."""


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_text(encoding="utf-8"))) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {first_line(error)} Fetch it again.") from error


def stated_scaling(folder: Path) -> Scaling | None:
    """From the files of timm or Transformers. None if they do not say."""
    timm = read_json(folder / "config.json").get("pretrained_cfg", {})
    if "mean" in timm and "std" in timm:
        return _normalised(1 / 255, timm["mean"], timm["std"])
    processor = read_json(folder / "preprocessor_config.json")
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    if not processor.get("do_normalize", True):
        return _listed(factor, 0)
    if processor.get("image_mean") is None or processor.get("image_std") is None:
        return None
    return _normalised(factor, processor["image_mean"], processor["image_std"])


def is_ours(model: keras.Model) -> bool:
    """Whether scaleproof built the model, whoever saved it last."""
    names = {layer.name for layer in model.layers}
    is_earlier = model.name in _ARCHITECTURES and names >= {"images", "logits", "probabilities"}
    return has_parts(model) or is_earlier


def takes_raw_pixels(model: keras.Model) -> bool:
    """Whether the model shows that it takes pixels from 0 to 255.

    It does if it shrinks or centres such values ahead of its first kernel, by a layer or by the
    arithmetic that a `preprocess_input` leaves. `Rescaling(2, -1)` alone expects 0 to 1.
    """
    if is_ours(model) or model.inputs[0].dtype == "uint8":
        return True
    for operation in _operations(model):
        if any(weight.ndim > 1 for weight in getattr(operation, "weights", ())):
            break
        if any(_SMALLEST <= np.abs(size).max() <= _LARGEST for size in _constants(operation)):
            return True
    return False


def _operations(model: keras.Model) -> Iterator[Any]:
    for operation in getattr(model, "operations", model.layers):
        yield from _operations(operation) if isinstance(operation, keras.Model) else [operation]


def _constants(operation: Any) -> list[Any]:
    """What it divides by, adds or subtracts."""

    def inverse(factor: Any) -> Any:
        return 1 / np.maximum(np.abs(factor), 1e-12)

    if isinstance(operation, keras.layers.Rescaling):
        return [inverse(operation.scale), operation.offset]
    if isinstance(operation, keras.layers.Normalization):
        return [operation.mean]
    if isinstance(operation, keras.layers.BatchNormalization):
        return [operation.moving_mean]
    kind = type(operation).__name__
    if kind not in ("Add", "Subtract", "Multiply", "Divide", "TrueDivide"):
        return []
    stored = operation._inbound_nodes[0].arguments
    constants = [
        np.asarray(each)
        for each in keras.tree.flatten([stored.args, stored.kwargs])
        if each is not None and not isinstance(each, keras.KerasTensor)
    ]
    return [*map(inverse, constants)] if kind == "Multiply" else constants


def _normalised(factor: float, mean: Any, std: Any) -> Scaling:
    return _listed(factor / np.array(std), -np.array(mean) / std)


def _listed(scale: Any, offset: Any) -> Scaling:
    return np.array(scale, float, ndmin=1).tolist(), np.array(offset, float, ndmin=1).tolist()
