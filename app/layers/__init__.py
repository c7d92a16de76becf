"""Keras layers for scale. They run on TensorFlow, JAX and PyTorch, with channels last."""

# Saved models name these modules' layers too.
from app.layers import first_look, normalized_conv, second_look, transformer  # noqa: F401
from app.layers.fast_conv import FastConv
from app.layers.filter_transform import filter_transform
from app.layers.folding import convolution_forms, for_inference
from app.layers.maxout import Maxout
from app.layers.random_placement import RandomPlacement
from app.layers.response_normalization import ResponseNormalization
from app.layers.scout import Scout
from app.layers.stacked_filters_conv import StackedFiltersConv
from app.layers.tied_columns_conv import TiedColumnsConv
from app.layers.whitening import Whitening
from app.layers.zoom_columns import ZoomColumns

__all__ = [
    "FastConv",
    "Maxout",
    "RandomPlacement",
    "ResponseNormalization",
    "Scout",
    "StackedFiltersConv",
    "TiedColumnsConv",
    "Whitening",
    "ZoomColumns",
    "convolution_forms",
    "filter_transform",
    "for_inference",
]
