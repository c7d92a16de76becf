"""What a new run settles about its backbone: the weights, and the pixels that they take."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from app.models.backbones import load_backbone
from app.models.backbones.pins import pinned
from app.models.backbones.pixel_range import with_measured_range
from app.recipes import Recipe, hub
from app.recipes.networks import Pretrained, trunk_of, with_trunk
from pipelines.records.prepared import PreparedData
from pipelines.views.rendering import labelled_batches

_IMAGES, _CLASSES = 160, 20


def with_settled_backbone(recipe: Recipe, data: PreparedData) -> Recipe:
    """What the recipe already says of its backbone is kept."""
    trunk = trunk_of(recipe.network)
    if not isinstance(trunk, Pretrained):
        return recipe
    if not trunk.weights_sha256:
        if not hub.is_on_hugging_face(trunk.backbone):  # converts it, or says what is wrong
            load_backbone(trunk, data.shape[:2])
        trunk = pinned(trunk)
    if trunk.is_file and not trunk.is_given:
        trunk = _with_range(trunk, data)
    return replace(recipe, network=with_trunk(recipe.network, trunk))


@lru_cache(maxsize=1)  # a recipe that is not stored is built more than once
def _with_range(trunk: Pretrained, data: PreparedData) -> Pretrained:
    backbone = load_backbone(trunk, data.shape[:2])
    if backbone.takes_raw_pixels:
        return replace(trunk, pixel_range=(0.0, 255.0))
    # Near copies on both sides of a fold would favour whichever features memorise best.
    rows = data.shuffled_train.drop_duplicates(["family", "label"])
    counts = rows["label"].value_counts()
    classes = counts.index[counts > 1][:_CLASSES]
    rows = rows[np.isin(rows["label"], classes)]
    rows = rows.groupby("label").head(_IMAGES // max(len(classes), 1))
    shape = (*data.shape[:2], backbone.model.input_shape[-1])
    batches = labelled_batches(data.source, rows, shape, data.fit)
    return with_measured_range(trunk, backbone, batches)
