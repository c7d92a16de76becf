"""The one training path.

model = new_model(recipe, data, seed=0)
history = fit(model, recipe, data, seed=0)
"""

from app.training.building import new_model
from app.training.cluster import join_cluster
from app.training.errors import DivergedError, OutOfMemoryError, out_of_memory_explained
from app.training.loop import fit
from app.training.step import TrainingStep

__all__ = [
    "DivergedError",
    "OutOfMemoryError",
    "TrainingStep",
    "fit",
    "join_cluster",
    "new_model",
    "out_of_memory_explained",
]
