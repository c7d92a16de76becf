"""The default schedule of a head on stored features, which is shorter in a large collection."""

import math
from dataclasses import replace

from app.recipes import Schedule
from app.recipes.networks import stores_features
from app.recipes.presets import PHOTOS
from app.runs import Plan

_USUAL = PHOTOS.schedule
_SAMPLES, _SAMPLES_A_CLASS = 80_000, 4_000
_FEWEST_EPOCHS, _LARGEST_RATE_FACTOR = 4, 3
_FLAGS = frozenset({"epochs", "learning_rate", "batch_size", "optimizer"})


def with_head_schedule(plan: Plan, images: int, classes: int) -> Plan:
    """A schedule that the user chose is kept, also if it comes from the run to start from."""
    recipe, allowed = plan.recipe, range(_FEWEST_EPOCHS, _USUAL.epochs + 1)
    is_default = recipe.schedule in (_with_epochs(recipe.schedule, each) for each in allowed)
    is_typed = plan.typed is None or not _FLAGS.isdisjoint(plan.typed)
    if is_typed or not (is_default and stores_features(recipe.network)):
        return plan
    needed = math.ceil(max(_SAMPLES, _SAMPLES_A_CLASS * classes) / images)
    schedule = _with_epochs(recipe.schedule, min(max(needed, allowed[0]), allowed[-1]))
    return replace(plan, recipe=replace(recipe, schedule=schedule))


def _with_epochs(schedule: Schedule, epochs: int) -> Schedule:
    """A higher rate makes up for fewer steps."""
    rate = _USUAL.learning_rate * min(_USUAL.epochs / epochs, _LARGEST_RATE_FACTOR)
    return replace(
        schedule,
        epochs=epochs,
        learning_rate=round(rate, 5),
        batch_size=_USUAL.batch_size,
        optimizer=_USUAL.optimizer,
    )
