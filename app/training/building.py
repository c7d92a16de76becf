"""From a recipe and its data to an untrained model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import keras

from app.layers import Whitening
from app.models import ImageClassifier, Task, build_model
from app.models.sicnn import grow
from app.recipes import Recipe
from app.recipes.networks import Sicnn, backbone_of
from app.training.backbone_settings import with_settled_backbone
from app.training.errors import out_of_memory_explained
from app.training.variables import copy_values
from pipelines.records.prepared import PreparedData

# The records are in random order, so their first batches are a fair sample.
_WHITENING_BATCH, _WHITENING_BATCHES = 2500, 20

_log = logging.getLogger(__name__)


def decided(recipe: Recipe, data: PreparedData) -> Recipe:
    """The recipe with what it leaves to the training images settled."""
    recipe = with_settled_backbone(recipe, data)
    moves = recipe.augmentation
    if not moves.check_mirror:
        return recipe
    mirror = moves.mirror and data.may_mirror
    return replace(recipe, augmentation=replace(moves, mirror=mirror, check_mirror=False))


def new_model(recipe: Recipe, data: PreparedData, seed: int = 0) -> ImageClassifier:
    """The recipe's untrained network, in float32 and on one device."""
    model = build(recipe, data, seed)
    for layer in model.reader.layers:
        if isinstance(layer, Whitening):
            _log.info("Computing the whitening matrix.")
            batches = data.fitted_train(_WHITENING_BATCH).take(_WHITENING_BATCHES)
            layer.adapt(batch["image"] for batch in batches.as_numpy_iterator())
    if recipe.incremental and isinstance(recipe.network, Sicnn):
        # The first stage then repeats the baseline's run of the same seed.
        single = replace(recipe, network=recipe.network.canonical_column())
        grow(model, build(single, data, seed), recipe.network)
    return model


def build(
    recipe: Recipe, data: PreparedData, seed: int, policy: str = "float32"
) -> ImageClassifier:
    """The network with random weights, under one of Keras's dtype policies."""
    recipe = decided(recipe, data)
    moves = recipe.augmentation
    task = Task(data.shape, len(data.class_names), mirror=moves.mirror, shift=moves.shift)
    task = replace(task, fit=data.fit, has_boxes=data.in_scenes)
    if not backbone_of(recipe.network):  # a backbone brings its own, and these take a whole pass
        task = replace(task, mean_image=data.statistics[0], channel_std=data.statistics[1])
    keras.utils.set_random_seed(seed)
    with dtype_policy(policy), out_of_memory_explained():
        return build_model(recipe.network, task)


def working_copy(
    model: ImageClassifier, recipe: Recipe, data: PreparedData, seed: int, policy: str
) -> ImageClassifier:
    """The same model under another dtype policy, or in the current distribution scope."""
    copy = build(recipe, data, seed, policy)
    copy_values(model.variables, copy.variables)
    copy_statistics(model, copy, recipe)
    return copy


def copy_statistics(source: ImageClassifier, target: ImageClassifier, recipe: Recipe) -> None:
    """Standardise pixels as `source` does. Those constants are in a layer's config, not weights."""
    if not backbone_of(recipe.network):
        for old, new in zip(standardizing(source), standardizing(target), strict=True):
            new.scale, new.offset = old.scale, old.offset


def standardizing(model: ImageClassifier) -> list[keras.layers.Rescaling]:
    layers = (each for each in model.reader.layers if isinstance(each, keras.layers.Rescaling))
    return [layer for layer in layers if layer.input.ndim == 4]


@contextmanager
def dtype_policy(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
