"""Working copies of a model in which a linear pyramid is fused with the layers after it."""

from typing import Any

import keras

from app.layers.base_conv import USUAL_BATCH
from app.layers.convolution import Tensor, choose_form, is_worth_fusing
from app.layers.convolution.spectral import Spectral
from app.layers.fast_conv import FastConv
from app.layers.image_classifier import ImageClassifier
from app.layers.papers.fused_pyramid import FusedPyramid
from app.layers.papers.stacked_filters_conv import StackedFiltersConv


def fused(model: keras.Model, batch_size: int) -> keras.Model:
    """An equal model that shares this one's weights, and is faster near `batch_size`.

    It has the same gradients, but cannot be saved. A model with no linear pyramid, or one that
    is not functional, comes back as it is.
    """
    if isinstance(model, ImageClassifier):
        reader = fused(model.reader, batch_size)
        return model if reader is model.reader else model.replace(reader=reader)
    if not (isinstance(model, keras.Function) and any(map(_is_linear_pyramid, model.layers))):
        return model

    def joined(before: keras.Layer, layer: keras.Layer) -> FusedPyramid | None:
        """`layer` after `before` as one layer, if that is faster."""
        is_conv = type(layer) is FastConv
        if _is_linear_pyramid(before) and is_conv:
            gains = is_worth_fusing(layer.geometries[0], batch_size)
            return FusedPyramid(before, layer) if gains else None
        # The maps are planes already, so a spectral form needs no large batch to repay transposes.
        if isinstance(before, FusedPyramid) and (
            isinstance(choose_form(layer.geometries[0], max(batch_size, USUAL_BATCH)), Spectral)
            if is_conv
            else type(layer) in (keras.layers.MaxPooling2D, keras.layers.ReLU)
        ):
            return FusedPyramid(before.pyramid, before.conv, [*before.later, layer])
        return None

    made_by: dict[int, tuple[keras.Layer, Tensor]] = {}

    def call(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        before, images = made_by.get(id(args[0]), (None, None)) if args else (None, None)
        if before and _is_plain(layer, before) and (both := joined(before, layer)):
            layer, args, kwargs = both, (images,), {}
        outputs = layer(*args, **kwargs)
        if args and isinstance(layer, StackedFiltersConv | FusedPyramid):
            made_by[id(outputs)] = layer, args[0]
        return outputs

    return keras.models.clone_model(model, clone_function=lambda each: each, call_function=call)


def _is_linear_pyramid(layer: keras.Layer) -> bool:
    return (
        type(layer) is StackedFiltersConv
        and layer.activation is keras.activations.linear
        and not layer.activity_regularizer
    )


def _is_plain(layer: Any, before: keras.Layer) -> bool:
    """Skipping its own call loses nothing: no penalty, other precision or other layout."""
    return (
        isinstance(layer, keras.Layer)
        and not layer.activity_regularizer
        and layer.dtype_policy.name == before.dtype_policy.name
        and getattr(layer, "data_format", "channels_last") == "channels_last"
    )
