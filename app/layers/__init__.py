"""Keras layers for scale. They run on TensorFlow, JAX and PyTorch, with channels last."""

# Importing these registers the layers that saved models name.
from app.layers import earlier_formats, gradient_histograms  # noqa: F401
from app.layers.backbones import normalized_conv, transformer  # noqa: F401
from app.layers.fast_conv import FastConv
from app.layers.folding import convolution_forms, for_inference
from app.layers.looks.random_placement import RandomPlacement
from app.layers.looks.scout import Scout
from app.layers.looks.zoom_columns import ZoomColumns
from app.layers.objects import detector  # noqa: F401
from app.layers.papers import column_gate, pooled_columns  # noqa: F401
from app.layers.papers.filter_transform import filter_transform
from app.layers.papers.maxout import Maxout
from app.layers.papers.response_normalization import ResponseNormalization
from app.layers.papers.stacked_filters_conv import StackedFiltersConv
from app.layers.papers.tied_columns_conv import TiedColumnsConv
from app.layers.papers.whitening import Whitening
from app.layers.scan import classifier  # noqa: F401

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
