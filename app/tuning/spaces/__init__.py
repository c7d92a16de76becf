"""What a search may change. To give a network a space, subclass `Space` and list it here."""

from app.recipes import Recipe
from app.recipes.networks import Robust, Sfcnn, Sicnn
from app.tuning.settings import Narrowing
from app.tuning.spaces.base import Dimension, Space
from app.tuning.spaces.columns import Columns
from app.tuning.spaces.pyramids import Pyramids
from app.tuning.spaces.scouts import Scouts
from pipelines.settings import Shape

__all__ = ["SPACES", "Dimension", "Space", "space_for"]

SPACES: dict[type, type[Space]] = {Sfcnn: Pyramids, Sicnn: Columns, Robust: Scouts}


def space_for(recipe: Recipe, shape: Shape, narrowing: Narrowing) -> Space:
    return SPACES.get(type(recipe.network), Space)(recipe, shape, narrowing)
