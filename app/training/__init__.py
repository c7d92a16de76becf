"""The one training path.

model = new_model(recipe, data, seed=0)
history = fit(model, recipe, data, seed=0)
"""

from app.training.building import new_model
from app.training.errors import DivergedError, OutOfMemoryError
from app.training.loop import fit
from app.training.step import TrainingStep

__all__ = ["DivergedError", "OutOfMemoryError", "TrainingStep", "fit", "new_model"]
