import random
from dataclasses import replace

import pytest

from app.recipes import preset
from app.tuning.sampler import Sampler
from app.tuning.settings import Narrowing
from app.tuning.spaces import space_for


@pytest.fixture(scope="session")
def sampler_for():
    """Makes the sampler of a recipe's space for ten classes."""

    def make(name="sfcnn", shape=(32, 32, 3), epochs=9, network=None, **limits):
        recipe = preset(name)
        recipe = replace(
            recipe,
            network=replace(recipe.network, **(network or {})),
            schedule=replace(recipe.schedule, epochs=epochs, learning_rate=2e-3),
        )
        return Sampler(space_for(recipe, shape, Narrowing(**limits)), classes=10)

    return make


@pytest.fixture
def chance():
    return random.Random(0)
