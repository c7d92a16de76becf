"""From `--recipe` and `--backbone` to the recipe whose settings are the other flags' defaults."""

from dataclasses import replace
from pathlib import Path

from app.recipes.networks import Pretrained, with_trunk
from app.recipes.presets import BACKBONE_PRESETS, PRESETS
from app.recipes.settings import Recipe
from pipelines.errors import UserError


def preset(name: str, backbone: str | None = None) -> Recipe:
    """The named recipe, or its variant that starts from a pretrained backbone."""
    if name not in PRESETS:
        raise UserError(f"No recipe is named {name!r}. Use one of {', '.join(PRESETS)}.")
    if backbone is None:
        return PRESETS[name]
    if name not in BACKBONE_PRESETS:
        choices = " or ".join(f"--recipe {choice}" for choice in BACKBONE_PRESETS)
        raise UserError(f"The recipe {name} takes no --backbone. Use {choices}.")
    recipe, trunk = BACKBONE_PRESETS[name], Pretrained(backbone=_located(backbone))
    return replace(recipe, network=with_trunk(recipe.network, trunk))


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
