"""From a trained model to one for other classes, which begins with what that has learned."""

from collections.abc import Sequence

import keras
import numpy as np

from app.layers.looks.attention_pooling import AttentionPooling
from app.layers.looks.scout import scout_of
from app.layers.looks.second_look import second_look_of
from app.recipes import Recipe
from app.recipes.networks import backbone_of
from app.training.building import build, copy_statistics, standardizing
from app.training.variables import copy_values
from pipelines.records.prepared import PreparedData


def transferred(
    earlier: keras.Model, known: Sequence[str], recipe: Recipe, data: PreparedData, seed: int
) -> keras.Model | None:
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
    old_scout, new_scout = _scout(earlier), _scout(model)
    if old_scout and type(old_scout) is type(new_scout):
        source, target = source + old_scout.weights, target + new_scout.weights
    old, new = _classifiers(earlier), _classifiers(model)
    shapes = [
        [tuple(weight.shape) for weight in weights] + [layer.kernel.shape[0] for layer in layers]
        for weights, layers in ((source, old), (target, new))
    ]
    if shapes[0] != shapes[1]:
        return None
    copy_values(source, target)
    places = {name: place for place, name in enumerate(known)}
    for before, after in zip(old, new, strict=True):
        (old_kernel, old_bias), (kernel, bias) = before.get_weights(), after.get_weights()
        for label, name in enumerate(data.class_names):
            if name in places:
                kernel[:, label], bias[label] = old_kernel[:, places[name]], old_bias[places[name]]
        after.set_weights([kernel, bias])
    return model


def _classifiers(model: keras.Model) -> list[keras.layers.Dense]:
    """The layers that have a unit for each class."""
    poolings = (each for each in model._flatten_layers() if isinstance(each, AttentionPooling))
    return [model.get_layer("logits"), *(each.class_map for each in poolings if each.classes)]


def _scout(model: keras.Model) -> keras.Layer:
    """`None` if there is none, as on a frozen backbone without boxes."""
    second_look = second_look_of(model)
    return second_look.scout if second_look else scout_of(model)


def _feature_weights(model: keras.Model) -> list[keras.Variable]:
    """Without the scout and the classifier, and without what calibration fits anew."""
    own = [*_classifiers(model), *filter(None, [_scout(model)])]
    apart = {id(weight) for layer in own for weight in layer.weights}
    if second_look := second_look_of(model):
        apart.add(id(second_look.usual_side))
    return [weight for weight in model.weights if id(weight) not in apart]


def _mean_shapes(model: keras.Model) -> list[tuple[int, ...]]:
    return [np.shape(layer.offset) for layer in standardizing(model)]
