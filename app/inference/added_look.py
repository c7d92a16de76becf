"""A second look for a model that was trained without one. It adds no weights."""

import math
from collections.abc import Sequence

import keras

from app.layers.backbones.transformer import PatchTokens
from app.layers.image_classifier import ImageClassifier
from app.layers.looks.closer_look import second_looks
from app.layers.looks.feature_scouts import AttentionPeak
from app.layers.looks.first_look import FirstLook
from app.models.loading import load_trained
from app.runs import Run
from scaleproof.errors import UserError

_POOLINGS = (
    keras.layers.GlobalAveragePooling1D,
    keras.layers.GlobalAveragePooling2D,
    keras.layers.GlobalMaxPooling2D,
)


def with_second_look(run: Run) -> ImageClassifier:
    """The run's model on images of any size. It gives the mean of both looks' probabilities."""
    manifest, model = run.manifest(), load_trained(run.trained_model_path())
    if model.locator or model.scans:
        raise UserError(f"{run.name} takes a closer look already, and needs no --second-look.")
    grid = model.head.pooling.grid if model.head.pooling else None
    if grid is None:
        model, grid = _pooling_in_head(model, run.name)
    return model.replace(
        first_look=FirstLook(model.look_shape[:2], manifest.data.fit),
        locator=AttentionPeak(grid),
        closer_look=second_looks([1.0], manifest.recipe.augmentation.mirror),
        closer_share=0.5,
        average="probabilities",
        scale_line=None,
    )


def _pooling_in_head(model: ImageClassifier, name: str) -> tuple[ImageClassifier, Sequence[int]]:
    """An equal model whose reader ends before its global pooling, and the grid that is pooled."""
    reader = model.reader
    pooling = next((each for each in reader.layers[::-1] if isinstance(each, _POOLINGS)), None)
    if pooling is None:
        raise UserError(
            f"{name} pools no feature map, in which --second-look could find the object. It "
            "suits `plain` and `jitter`, from scratch or on a backbone that returns a map."
        )
    places, (height, width, _) = pooling.input, model.look_shape
    grids = [each.grid for each in reader._flatten_layers() if isinstance(each, PatchTokens)]
    grids += [(math.isqrt(places.shape[1]),) * 2] * (height == width)
    if places.ndim == 3 and not grids:
        raise UserError(f"{name} does not say where its tokens lie, as --second-look needs.")
    head = model.head.replace(pooling=keras.Model(places, reader.outputs[0]))
    split = model.replace(reader=keras.Model(reader.inputs[0], places), head=head)
    return split, places.shape[1:3] if places.ndim == 4 else grids[0]
