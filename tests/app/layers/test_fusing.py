"""A fused pyramid must equal its layers, which other tests compare with the definitions."""

import keras
import pytest
from keras import layers

from app.layers import FastConv, StackedFiltersConv, for_inference, fusing
from app.layers.convolution.spectral import Spectral
from app.layers.fusing import fused
from app.layers.papers.fused_pyramid import FusedPyramid
from app.models import Task, build_model
from app.recipes.networks import Sfcnn
from app.training.building import dtype_policy
from tests.app.layers.backend import assert_close, layer_gradients, noise, randomize

# The input's size, the pyramid's arguments and the convolution's.
CASES = {
    "paper": ((32, 32), {}, {}),
    "padded convolution": ((12, 8), {"gradient": "max"}, {"padding": 2}),
    "cropped windows": ((10, 13), {"factors": (3, 1, 4), "interpolation": "nearest"}, {}),
    "exact": ((9, 12), {"gradient": "exact", "interpolation": "bicubic"}, {"strides": (2, 3)}),
    "padded stacks": ((12, 8), {"factors": (1, 2), "kernel_sizes": (5, 9)}, {"use_bias": False}),
    "strided stacks": (
        (16, 12),
        {"factors": (4, 2), "kernel_sizes": (None, 5), "strides": 2, "use_bias": False},
        {"padding": "same", "activation": "softmax"},
    ),
    "factor past the size": ((5, 6), {"factors": (10**6, 1)}, {"padding": 1}),
}


@pytest.fixture
def always(monkeypatch):
    """Fuse whatever can be fused, at any estimated cost."""
    monkeypatch.setattr(fusing, "is_worth_fusing", lambda *args, **kwargs: True)
    monkeypatch.setattr(fusing, "choose_form", lambda geometry, *args, **kwargs: Spectral(geometry))


def network(size=(8, 8), pyramid=None, conv=None):
    images = keras.Input((*size, 3))
    maps = FastConv(4, (5, 3), **conv or {})(StackedFiltersConv(2, **pyramid or {})(images))
    maps = layers.ReLU()(layers.MaxPooling2D(2, padding="same")(maps))
    model = keras.Model(images, FastConv(3, 2, padding=1, activation="tanh")(maps))
    randomize(model)
    for kernel in model.layers[1].kernels:
        kernel.assign(kernel / kernel.shape[0])
    return model


def kinds(model):
    return [type(layer) for layer in model.layers[1:]]


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_equal_the_layers(case, always):
    model = network(*CASES[case])
    copy = fused(model, 3)
    assert kinds(copy) == [FusedPyramid]
    assert list(map(id, copy.weights)) == list(map(id, model.weights))
    images, upstream = noise(0, 3, *model.input_shape[1:]), noise(1, 3, *model.output_shape[1:])
    for each in (copy, for_inference(model)):
        assert_close(each(images), model(images))
    found, expected = (layer_gradients(each, images, upstream) for each in (copy, model))
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, tolerance=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.1), ("float16", 0.02)])
def test_mixed_precision(dtype, tolerance, always):
    with dtype_policy(f"mixed_{dtype}"):
        model = network()
    images = noise(0, 3, 8, 8, 3)
    for copy in (fused(model, 3), for_inference(model)):
        assert keras.backend.standardize_dtype(copy(images).dtype) == dtype
        assert_close(copy(images), network()(images), tolerance)


@pytest.mark.parametrize(
    ("pyramid", "conv"),
    [
        ({"activation": "relu"}, {}),
        ({"activity_regularizer": keras.regularizers.L2()}, {}),
        ({}, {"activity_regularizer": keras.regularizers.L2()}),
        ({}, {"dtype": "mixed_bfloat16"}),
    ],
)
def test_layers_whose_own_call_matters_stay_apart(pyramid, conv, always):
    model = network(pyramid=pyramid, conv=conv)
    assert kinds(fused(model, 3)) == kinds(model)


def test_maps_that_another_layer_reads_are_still_computed(always):
    model = network()
    model = keras.Model(model.input, [layer.output for layer in model.layers[1:]])
    images = noise(0, 2, 8, 8, 3)
    for ours, theirs in zip(fused(model, 2)(images), model(images), strict=True):
        assert_close(ours, theirs)


def test_fusing_leaves_sfcnn_and_its_stored_config_as_they_were():
    model = build_model(Sfcnn(), Task((32, 32, 3), 10))
    before = model.get_config()
    for batch_size in (8, 128):
        assert FusedPyramid in kinds(fused(model, batch_size).reader)
    assert model.get_config() == before
