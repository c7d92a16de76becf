"""From a trained model to one for other classes, which begins with what that has learned."""

from collections.abc import Sequence

import keras
import numpy as np

from app.models import ImageClassifier
from app.recipes import Recipe
from app.recipes.networks import backbone_of
from app.training.building import build, copy_statistics, standardizing
from app.training.variables import copy_values
from pipelines.records.prepared import PreparedData


def transferred(
    earlier: ImageClassifier, known: Sequence[str], recipe: Recipe, data: PreparedData, seed: int
) -> ImageClassifier | None:
    """The recipe's network with the weights of `earlier`, or `None` if they do not fit.

    `known` names the outputs of `earlier`. The data's other classes keep their first weights.
    """
    model = build(recipe, data, seed)
    if not backbone_of(recipe.network) and _mean_shapes(earlier) != _mean_shapes(model):
        return None
    copy_statistics(earlier, model, recipe)
    if recipe.start_from:  # a first stage's weights arrive as a checkpoint
        return model

    source, target = _feature_weights(earlier), _feature_weights(model)
    old_scout, new_scout = earlier.locator, model.locator
    if old_scout and new_scout and type(old_scout) is type(new_scout):
        source, target = source + old_scout.weights, target + new_scout.weights
    old, new = earlier.head.class_layers, model.head.class_layers
    shapes = [
        [tuple(weight.shape) for weight in weights] + [layer.kernel.shape[0] for layer in layers]
        for weights, layers in ((source, old), (target, new))
    ]
    if shapes[0] != shapes[1]:
        return None
    copy_values(source, target)
    for before, after in zip(old, new, strict=True):
        copy_known_classes(before, after, known, data.class_names)
    return model


def copy_known_classes(
    source: keras.layers.Dense,
    target: keras.layers.Dense,
    known: Sequence[str | None],
    names: Sequence[str | None],
) -> None:
    """Give each unit of `target` the weights of the unit of `source` that has its name."""
    places = {name: place for place, name in enumerate(known)}
    (old_kernel, old_bias), (kernel, bias) = source.get_weights(), target.get_weights()
    for label, name in enumerate(names):
        if name in places:
            kernel[:, label], bias[label] = old_kernel[:, places[name]], old_bias[places[name]]
    target.set_weights([kernel, bias])


def _feature_weights(model: ImageClassifier) -> list[keras.Variable]:
    """The reader's and the head's, without those that belong to a class."""
    by_class = filter(None, (*model.head.class_layers, model.head.probe))
    apart = {id(weight) for layer in by_class for weight in layer.weights}
    return [each for each in (*model.reader.weights, *model.head.weights) if id(each) not in apart]


def _mean_shapes(model: ImageClassifier) -> list[tuple[int, ...]]:
    return [np.shape(layer.offset) for layer in standardizing(model)]
