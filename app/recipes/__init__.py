"""Frozen settings, and the named presets. Importing them does not import TensorFlow."""

from app.recipes.lookup import preset, preset_for
from app.recipes.presets import DEFAULT_RECIPE, PRESETS
from app.recipes.settings import Recipe, Schedule, Sizes

__all__ = ["DEFAULT_RECIPE", "PRESETS", "Recipe", "Schedule", "Sizes", "preset", "preset_for"]
