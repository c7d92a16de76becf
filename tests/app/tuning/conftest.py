from dataclasses import replace

import pytest

from app.recipes import preset
from app.tuning.algorithms import RandomSearch
from app.tuning.settings import Narrowing
from app.tuning.spaces import space_for


@pytest.fixture(scope="session")
def sampler_for():
    """Makes a random search of a recipe's space for ten classes."""

    def make(name="sfcnn", shape=(32, 32, 3), epochs=9, network=None, trials=20, **limits):
        recipe = preset(name)
        recipe = replace(
            recipe,
            network=replace(recipe.network, **(network or {})),
            schedule=replace(recipe.schedule, epochs=epochs, learning_rate=2e-3),
        )
        return RandomSearch(space_for(recipe, shape, Narrowing(**limits)), 10, trials, seed=0)

    return make
