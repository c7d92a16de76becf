"""A few training steps of small networks. As a program, it takes them with the JAX trainer."""

import sys
from unittest import mock

import keras
import numpy as np

from app.models import Task, build_model
from benchmarks.one_size.entries import Entry

IMAGES = np.random.default_rng(0).uniform(0, 255, (8, 12, 12, 1)).astype("float32")
LABELS, RATES = np.arange(8) % 3, (0.01, 0.005)
RECIPES = {
    name: Entry("", name, {"widths": (4,), "batch_size": 8, "gate_filters": 2}).recipe()
    for name in ("sicnn-pooled", "sicnn", "cnn-paper")
}


def fixed_draws():
    """The back ends' own random numbers differ."""

    def uniform(shape, **options):
        return keras.ops.array(np.random.default_rng(0).random(tuple(shape), "float32"))

    return mock.patch("keras.random.uniform", uniform)


def model_of(recipe):
    model, random = build_model(recipe.network, Task((12, 12, 1), 3)), np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.1, weight.shape))
    return model


def joined(arrays):
    return np.concatenate([np.ravel(each) for each in arrays if "float" in str(each.dtype)])


if __name__ == "__main__":
    import jax

    from benchmarks.one_size.trainer import Trainer, first_state

    results = {}
    for name, recipe in RECIPES.items():
        state = first_state(model := model_of(recipe))
        step = jax.jit(Trainer(model, recipe.schedule, recipe.augmentation).step)
        with fixed_draws():
            for rate in RATES:
                state, _ = step(state, IMAGES, LABELS, rate)
        results[name] = joined([*state.weights, *state.others])
    assert "tensorflow" not in sys.modules
    np.savez(sys.argv[1], **results)
