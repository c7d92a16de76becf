"""The pixels that a preset's publisher fed it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.errors import UserError
from pipelines.wording import first_line

Scaling = tuple[list[float], list[float]]
"""Scale and offset of each channel."""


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


def _normalised(factor: float, mean: Any, std: Any) -> Scaling:
    return _listed(factor / np.array(std), -np.array(mean) / std)


def _listed(scale: Any, offset: Any) -> Scaling:
    return np.array(scale, float, ndmin=1).tolist(), np.array(offset, float, ndmin=1).tolist()
