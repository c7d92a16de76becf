"""The one training path.

model = new_model(recipe, data, seed=0)
history = fit(model, recipe, data, seed=0)
"""

from app.training.errors import DivergedError, OutOfMemoryError
from app.training.loop import fit
from app.training.step import TrainingStep
from app.training.trainer import new_model

__all__ = ["DivergedError", "OutOfMemoryError", "TrainingStep", "fit", "new_model"]
