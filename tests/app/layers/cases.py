"""One small instance of each registered layer and model, for `test_conformance.py`.

To cover a new one, add a line to `CASES`.
"""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from app.layers import (
    FastConv,
    Maxout,
    RandomPlacement,
    ResponseNormalization,
    Scout,
    StackedFiltersConv,
    TiedColumnsConv,
    Whitening,
    ZoomColumns,
)
from app.layers.backbones.normalized_conv import NormalizedConv
from app.layers.backbones.transformer import PatchTokens, TokenNormalization, TransformerBlock
from app.layers.earlier_formats import SecondLook
from app.layers.embedding import PrototypeBank
from app.layers.gradient_histograms import GradientHistograms
from app.layers.head import Head
from app.layers.image_classifier import ImageClassifier
from app.layers.looks.attention_pooling import AttentionPooling, BothClassifiers, Tokens
from app.layers.looks.closer_look import CloserLook, second_looks
from app.layers.looks.feature_scouts import AttentionPeak, BoxScout
from app.layers.looks.first_look import FirstLook
from app.layers.objects.detector import ObjectDetector
from app.layers.objects.finder import ObjectFinder
from app.layers.objects.overview import Overview
from app.layers.objects.scanner import BoxHead, BoxScanner
from app.layers.papers.column_gate import ColumnGate
from app.layers.papers.pooled_columns import ColumnWindows, PooledClassifier
from app.layers.scan.classifier import ScanningClassifier
from app.layers.scan.scanner import Scanner
from app.layers.scan.windows import ContrastNormalization, ScanWindows, WindowPooling
from tests.app.layers.backend import noise

IMAGES = noise(0, 16, 16, 20, 3)
GRID = (3, 6)


class Case(NamedTuple):
    arguments: dict
    """None has its default, so that one left out of a config shows. A function makes a part."""
    inputs: Callable = lambda images: [images]
    """What the layer is called with, made of `IMAGES` by `keras.ops`."""
    gives_float32: bool = False
    """Its first output stays float32 under mixed precision."""
    rough_gradient: bool = False
    """Rounding to bfloat16 switches some ReLUs or moves a window, which changes the gradient."""
    scans: bool = False
    """It slices bytes by their values, so it has no gradient and JAX cannot compile it."""


def tokens(images):
    """Two leading tokens, and the cells of `GRID`."""
    return [ops.reshape(images, (-1, 20, 48))]


def pixel_reader():
    layers = [GradientHistograms(8, 3, 4), keras.layers.Dense(4)]
    return keras.Sequential([keras.Input(IMAGES.shape[1:]), *layers])


def features_and_mapped(images):
    return [images[:, 0, :, 0], images[:, 1, :4, 0]]


def for_each_image(images, values):
    return ops.zeros_like(images[:, 0, : len(values), :1]) + np.float32(values)


def looks(images):
    """As `FirstLook` returns them for an image that fits, with its input."""
    return [images, for_each_image(images, [[0, 0, 1, 1]])[:, 0], images]


def gate_network():
    last = {"data_format": "channels_last"}
    stages = [keras.layers.AveragePooling2D(4, **last), keras.layers.Flatten(**last)]
    scores = keras.layers.Dense(5, dtype="float32")
    return keras.Sequential([keras.Input(IMAGES.shape[1:]), *stages, scores])


def looks_and_boxes(images):
    return [*looks(images), for_each_image(images, [[0.1, 0.2, 0.4, 0.4], [0.5, 0.3, 1.1, 0.9]])]


def convolution(filters=2, size=3, **options):
    return FastConv(filters, size, data_format="channels_last", name="convolution", **options)


def reader():
    """From images of the size of `IMAGES` to the cells of `GRID`."""
    images = keras.Input(IMAGES.shape[1:])
    return keras.Model(images, Tokens()(convolution(4, (6, 5), strides=(5, 3))(images)))


def pooling():
    return AttentionPooling(GRID, (3,), classes=4)


def photos(images):
    return [128 + 40 * ops.reshape(images, (-1, 64, 40, 3))]


def photos_and_squares(images):
    (pixels,) = photos(images)
    return [pixels, for_each_image(pixels, [[20, 30, 12], [5, 60, 30], [0, 0, 1]])]


def logits_and_scores(images):
    return [ops.reshape(images[:, :3, :4, 0], (-1, 3, 4)), images[:, 3, :3, 0]]


def scan_backbone():
    """In float32 under every policy, as the real one is."""
    pixels = keras.Input((None, None, 3))
    scaled = pixels / 128 - 1
    layers = (NormalizedConv(2, 3, stride, dtype="float32") for stride in (8, 16))
    return keras.Model(pixels, [layer(scaled) for layer in layers])


def window_reader():
    layers = [ContrastNormalization(), keras.layers.Flatten("channels_last")]
    return keras.Sequential([keras.Input((4, 4, 3)), *layers])


def whole_photo():
    return ImageClassifier(window_reader(), Head(keras.layers.Dense(3)), FirstLook((4, 4)))


def box_scanner():
    return BoxScanner(scan_backbone(), BoxHead(3, 4, 1, dtype="float32"))


def window_classifier():
    head = Head(keras.layers.Dense(4, dtype="float32"))
    return ImageClassifier(window_reader(), head)


FINDER = {"scanner": box_scanner, "classifier": window_classifier, "fusion": (1, 0.5, 0.1, -1)}
FINDER |= {"windows": lambda: ScanWindows(500, 1.5, 8, 4, (0.6,))}


def object_finder():
    return ObjectFinder(**{n: each() if callable(each) else each for n, each in FINDER.items()})


CASES = {
    BoxHead: Case({"classes": 2, "hidden": 4, "depth": 2}, gives_float32=True, rough_gradient=True),
    Overview: Case(
        {"patch": 2, "grid": 3, "width": 2, "leading": 1, "components": 3}
        | {"scale": (0.1, 0.2, 0.3), "offset": (0, 1, 2)},
        lambda images: [ops.reshape(images[:, :4, :4], (-1, 3, 4, 4))],
        gives_float32=True,
        scans=True,
    ),
    BoxScanner: Case(
        {"backbone": scan_backbone, "head": lambda: BoxHead(3, 4, 1, dtype="float32")},
        photos,
        gives_float32=True,
        scans=True,
    ),
    ObjectFinder: Case(FINDER, photos, gives_float32=True, scans=True),
    ObjectDetector: Case(
        {"reader": window_reader, "head": lambda: Head(keras.layers.Dense(3))}
        | {"first_look": lambda: FirstLook((4, 4)), "finder": object_finder}
        | {"facts": (0.4, 64, 1.5), "blend": (0.8, 0.5)},
        photos,
        gives_float32=True,
        scans=True,
    ),
    FastConv: Case({"filters": 3, "kernel_size": (9, 7), "strides": (1, 2), "padding": 2}),
    Maxout: Case({"pieces": 3, "pool_size": 3, "strides": 2}),
    Whitening: Case({"scale": 20.0, "bias": 0.5}),
    ResponseNormalization: Case({"size": 3, "alpha": 0.1, "beta": 0.6}),
    StackedFiltersConv: Case(
        {"filters": 2, "factors": (4, 1), "kernel_sizes": (None, 5), "strides": (2, 1)}
        | {"gradient": "max", "interpolation": "bicubic"}
    ),
    TiedColumnsConv: Case(
        {"filters": 2, "kernel_size": 3, "column_sizes": (3, 9)}
        | {"flip": False, "padding": 4, "strides": 2}
    ),
    NormalizedConv: Case(
        {"filters": 2, "size": 3, "stride": 2, "activation": "silu", "centred": False}
    ),
    PatchTokens: Case({"patch": (4, 5), "width": 6, "leading": 2}),
    TokenNormalization: Case({"epsilon": 0.1}, tokens),
    TransformerBlock: Case({"heads": 2, "hidden": 8, "epsilon": 0.1}, tokens),
    RandomPlacement: Case(
        {"zoom": (0.7, 2), "fills": ("mirror",), "off_centre": 0.2, "unzoomed": 0.1, "seed": 1},
        gives_float32=True,
    ),
    Scout: Case({"widths": (3, 4)}, gives_float32=True, rough_gradient=True),
    ZoomColumns: Case(
        {"classifier": lambda: convolution(use_bias=False), "zooms": (0.8, 1.3)}
        | {"flip": True, "shift": 0.1, "seed": 1}
    ),
    FirstLook: Case({"size": (8, 8), "fit": "pad"}, gives_float32=True),
    CloserLook: Case(
        {"zooms": (0.8, 1.3), "mirrored": (True, False), "context": 1.5, "shift": 0.1, "seed": 1},
        looks_and_boxes,
        gives_float32=True,
    ),
    Tokens: Case({}),
    GradientHistograms: Case({"side": 8, "cells": 3, "orientations": 4}, gives_float32=True),
    AttentionPooling: Case(
        {"grid": GRID, "widths": (3, 2), "classes": 4}, tokens, rough_gradient=True
    ),
    BothClassifiers: Case({"units": 4}, features_and_mapped),
    BoxScout: Case(
        {"grid": GRID, "widths": (3, 2)}, tokens, gives_float32=True, rough_gradient=True
    ),
    AttentionPeak: Case({"grid": GRID}, tokens, gives_float32=True),
    Head: Case(
        {"classifier": lambda: BothClassifiers(4), "pooling": pooling, "temperature": 2.0}
        | {"hidden": lambda: [keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]}
        | {"probe": lambda: keras.layers.Dense(4)},
        tokens,
        gives_float32=True,
        rough_gradient=True,
    ),
    PrototypeBank: Case(
        {"labels": (0, 1, 1, 0), "counts": (3, 5, 4, 0), "threshold": 0.5},
        lambda images: [images[:, 0, :, 0]],
        gives_float32=True,
    ),
    ImageClassifier: Case(
        {"reader": reader, "head": lambda: Head(BothClassifiers(4), pooling())}
        | {"first_look": lambda: FirstLook(IMAGES.shape[1:3]), "scale_line": (0.9, 1.2)}
        | {"locator": lambda: AttentionPeak(GRID), "closer_look": lambda: second_looks([1], True)}
        | {"pixel_reader": pixel_reader}
        | {"closer_share": 0.25, "average": "probabilities"},
        gives_float32=True,
        rough_gradient=True,
    ),
    ColumnGate: Case(
        {"network": gate_network, "columns_per_octave": 2, "read_columns": 2}
        | {"recentre": True, "shift": 0.1, "seed": 1},
        gives_float32=True,
        rough_gradient=True,
    ),
    ColumnWindows: Case({"masked": 0.5, "seed": 1}, looks_and_boxes, gives_float32=True),
    PooledClassifier: Case(
        {"reader": reader, "head": lambda: Head(BothClassifiers(4), pooling())}
        | {"locator": lambda: ColumnGate(gate_network()), "closer_look": ColumnWindows}
        | {"closer_share": 1.0},
        gives_float32=True,
        rough_gradient=True,
    ),
    SecondLook: Case(
        {"trunk": reader, "pooling": pooling, "scout": lambda: BoxScout(GRID, (3,))}
        | {"zooms": (1.5,), "flip": True, "share": 0.25, "scale_power": 1.2},
        looks,
        gives_float32=True,
        rough_gradient=True,
    ),
    ContrastNormalization: Case({}, photos),
    WindowPooling: Case(
        {"usual_score": 0.5, "counts": True, "without_object": 1}
        | {"threshold": 0.3, "temperature": 2.0},
        logits_and_scores,
        gives_float32=True,
    ),
    ScanWindows: Case(
        {"count": 2, "context": 1.5, "crop_size": 8, "size": 4, "spans": (0.5, 0.9)},
        photos_and_squares,
        gives_float32=True,
        scans=True,
    ),
    Scanner: Case(
        {"backbone": scan_backbone, "templates": 3, "hidden": 5, "count": 2},
        photos,
        gives_float32=True,
        scans=True,
    ),
    ScanningClassifier: Case(
        {"reader": window_reader, "head": lambda: Head(keras.layers.Dense(4))}
        | {"first_look": lambda: FirstLook((4, 4)), "pooling": WindowPooling}
        | {"locator": lambda: Scanner(scan_backbone(), 3, hidden=5, count=2)}
        | {"windows": lambda: ScanWindows(1, 1.5, 8, 4, (0.5, 0.9)), "context": whole_photo}
        | {"context_weight": 0.5, "usual_side": 20.0},
        photos,
        gives_float32=True,
        scans=True,
    ),
}
