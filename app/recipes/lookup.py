"""From `--recipe`, `--backbone` and `--data` to the recipe that gives the other defaults."""

import json
import os
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from app.recipes.networks import Pretrained, trunk_of, with_trunk
from app.recipes.presets import BY_FAMILY, DEFAULT_BACKBONE, DEFAULT_RECIPE, PRESETS
from app.recipes.settings import Recipe
from scaleproof.errors import UserError

NO_BACKBONE = "none"
ON_BACKBONES = ("plain", "jitter", "robust")
_FAMILIES = {
    "dinov2": "dinov2",
    "mobilenetv3": "mobilenetv3",
    "transformer": "vit|deit|dino|transformer",
}
"""A pattern for each family's names. The first match counts."""


def preset(name: str, backbone: str | None = None) -> Recipe:
    """The named recipe, or its variant that starts from a pretrained backbone."""
    if name not in PRESETS:
        raise UserError(f"No recipe is named {name!r}. Use one of {', '.join(PRESETS)}.")
    if backbone is None or backbone.lower() == NO_BACKBONE:
        return PRESETS[name]
    if name not in ON_BACKBONES:
        choices = " or ".join(f"--recipe {choice}" for choice in ON_BACKBONES)
        raise UserError(f"The recipe {name} takes no --backbone. Use {choices}.")
    backbone = _located(backbone)
    robust = BY_FAMILY[_family(backbone)]
    trunk = trunk_of(robust.network)
    assert isinstance(trunk, Pretrained)
    trunk = replace(trunk, backbone=backbone)
    return replace(
        robust,
        name=name,
        scan=robust.scan if name == "robust" else None,
        network=with_trunk(robust.network, trunk) if name == "robust" else trunk,
        augmentation=(PRESETS[name] if name == "plain" else robust).augmentation,
    )


def preset_for(data: str | None, name: str | None = None, backbone: str | None = None) -> Recipe:
    """`preset`, with what is not given chosen to suit the data."""
    photos = _names_photos(data)
    has_backbone = backbone is not None and backbone.lower() != NO_BACKBONE
    name = name or ("robust" if photos or has_backbone else DEFAULT_RECIPE)
    if backbone is None and photos and name in ON_BACKBONES:
        backbone = DEFAULT_BACKBONE
    return preset(name, backbone)


def _names_photos(data: str | None) -> bool:
    """Whether `--data` is a folder, a table or boxes, as far as can be told without reading it."""
    if not data or data.startswith("tfds:") or Path(data).suffix.lower() == ".npz":
        return False
    folder = Path(os.path.expanduser(data))  # noqa: PTH111
    if not any(folder.glob("*[iI][dD][xX][0-9]*")):
        return True
    from pipelines.sources.idx import holds_idx  # too slow for `--help`

    return not holds_idx(folder)


def _family(backbone: str) -> str:
    text = _architecture(backbone).lower()
    return next((name for name, pattern in _FAMILIES.items() if re.search(pattern, text)), "other")


def _architecture(backbone: str) -> str:
    """Text that names it: a preset's own name, or else what a local file's configuration says."""
    path = Path(backbone)
    if not path.is_absolute():
        return path.name
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile):  # loading will explain
        if path.is_dir():
            config = json.loads((path / "config.json").read_bytes())
            return " ".join(
                str(config.get(key)) for key in ("model_type", "architecture", "class_name")
            )
        layers = zipfile.Path(path, "config.json").read_bytes()
        return "transformer" * bool(re.search(rb"TransformerBlock|MultiHeadAttention|ViT", layers))
    return ""


def _located(backbone: str) -> str:
    """Make a path absolute, so that the run can resume from another folder."""
    path = Path(backbone).expanduser()
    # Built-in names may hold a number with a point, which is no file's suffix.
    has_file_suffix = path.suffix[1:2].isalpha()
    is_built_in_name = "/" not in backbone and not path.exists() and not has_file_suffix
    if "://" in backbone or is_built_in_name:
        return backbone
    if (path.suffix == ".keras" and path.is_file()) or (path / "config.json").is_file():
        return str(path.absolute())
    problem = "is neither a .keras file nor a preset's folder" if path.exists() else "is missing"
    raise UserError(
        f"The backbone {backbone} {problem}. Give a .keras file, as model.save() writes it and a "
        "run folder holds it, or a preset such as hf://facebook/dinov2-small."
    )
