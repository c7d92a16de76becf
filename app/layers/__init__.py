"""Keras layers for scale. They run on TensorFlow, JAX and PyTorch, with channels last."""

from app.layers.fast_conv import FastConv
from app.layers.filter_transform import filter_transform
from app.layers.folding import convolution_forms, for_inference
from app.layers.maxout import Maxout
from app.layers.response_normalization import ResponseNormalization
from app.layers.stacked_filters_conv import StackedFiltersConv
from app.layers.tied_columns_conv import TiedColumnsConv
from app.layers.whitening import Whitening

__all__ = [
    "FastConv",
    "Maxout",
    "ResponseNormalization",
    "StackedFiltersConv",
    "TiedColumnsConv",
    "Whitening",
    "convolution_forms",
    "filter_transform",
    "for_inference",
]
