"""What every public layer must do."""

import doctest
import importlib
import inspect
import json
import os
import pkgutil
import subprocess
import sys

import keras
import numpy as np
import pytest

import app.layers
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
    for_inference,
)
from app.layers.base_conv import BaseConv
from tests.app.layers.backend import assert_close, layer_gradients, noise, randomize

# No argument has its default, so that one left out of a config shows.
ARGUMENTS = {
    FastConv: {"filters": 3, "kernel_size": (9, 7), "strides": (1, 2), "padding": 2},
    Maxout: {"pieces": 3, "pool_size": 3, "strides": 2},
    Whitening: {"scale": 20.0, "bias": 0.5},
    RandomPlacement: {
        "zoom": (0.7, 2),
        "fills": ("mirror",),
        "off_centre": 0.2,
        "unzoomed": 0.1,
        "seed": 1,
    },
    Scout: {"widths": (3, 4)},
    ZoomColumns: {"zooms": (0.8, 1.3), "flip": True, "shift": 0.1, "seed": 1},
    ResponseNormalization: {"size": 3, "alpha": 0.1, "beta": 0.6},
    StackedFiltersConv: {
        "filters": 2,
        "factors": (4, 1),
        "kernel_sizes": (None, 5),
        "strides": (2, 1),
        "gradient": "max",
        "interpolation": "bicubic",
    },
    TiedColumnsConv: {
        "filters": 2,
        "kernel_size": 3,
        "column_sizes": (3, 9),
        "flip": False,
        "padding": 4,
        "strides": 2,
    },
}
CONVOLUTIONS = [kind for kind in ARGUMENTS if issubclass(kind, BaseConv)]
IMAGES = noise(0, 16, 16, 20, 3)
every_layer = pytest.mark.parametrize("kind", ARGUMENTS)


def make(kind, **options):
    if kind in CONVOLUTIONS:
        options["activation"] = "tanh"
    if kind is ZoomColumns:
        form = {"data_format": "channels_last", "dtype": options.get("dtype")}
        options["classifier"] = FastConv(2, 3, use_bias=False, name="wrapped", **form)
    return kind(**ARGUMENTS[kind], **options)


def model_of(*layers):
    images = keras.Input(IMAGES.shape[1:])
    outputs = keras.tree.flatten([layer(images) for layer in layers])
    flat = [keras.layers.Flatten(dtype=each.dtype)(each) for each in outputs]
    model = keras.Model(images, keras.ops.concatenate(flat, axis=-1))
    randomize(model)
    return model


def test_no_public_layer_is_missing_here():
    public = [getattr(app.layers, name) for name in app.layers.__all__]
    assert {each for each in public if inspect.isclass(each)} == set(ARGUMENTS)


@every_layer
def test_the_config_survives_json(kind):
    layer = make(kind)
    stored = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    assert stored["registered_name"] == f"scaleproof>{kind.__name__}"
    assert set(ARGUMENTS[kind]) <= set(stored["config"])
    copy = keras.saving.deserialize_keras_object(stored)
    assert json.dumps(copy.get_config()) == json.dumps(layer.get_config())
    assert_close(model_of(copy)(IMAGES), model_of(layer)(IMAGES), tolerance=0)


@every_layer
def test_symbolic_shapes_are_the_real_ones(kind):
    layer = make(kind)
    promised = keras.tree.flatten(layer(keras.Input(batch_shape=IMAGES.shape)))
    assert [p.shape for p in promised] == [
        tuple(t.shape) for t in keras.tree.flatten(layer(IMAGES))
    ]
    assert make(kind).compute_output_shape(IMAGES.shape) == layer.compute_output_shape(IMAGES.shape)


@pytest.mark.parametrize("kind", [kind for kind in ARGUMENTS if kind is not Whitening])
def test_a_default_of_channels_first_is_refused_but_spoils_no_saved_layer(kind, request):
    layer = make(kind)
    model, upstream = model_of(layer), np.ones(1, "float32")
    expected = [model(IMAGES), *layer_gradients(model, IMAGES, upstream)]
    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    keras.config.set_image_data_format("channels_first")
    with pytest.raises(ValueError, match='data_format="channels_last"'):
        make(kind)
    copy = keras.Model.from_config(model.get_config())
    copy.set_weights(model.get_weights())
    actual = [copy(IMAGES), *layer_gradients(copy, IMAGES, upstream)]
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_two_inputs_can_share_a_layer_if_their_channels_agree(kind):
    layer = make(kind)
    inputs = [keras.Input(IMAGES.shape[1:]) for _ in range(2)]
    model = keras.Model(inputs, keras.tree.flatten([layer(each) for each in inputs]))
    assert len(model.weights) == len(layer.weights)
    batches = [IMAGES[:2], IMAGES[2:4]]
    expected = keras.tree.flatten([layer(batch) for batch in batches])
    for shared in (model, for_inference(model)):
        for ours, alone in zip(shared(batches), expected, strict=True):
            assert_close(ours, alone)
    with pytest.raises(ValueError, match=r"expected shape|built for 3 channels"):
        layer(IMAGES[..., :1])


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="torch.compile takes minutes")
@pytest.mark.slow
def test_a_sequential_model_of_all_layers_learns_the_same_when_compiled():
    def trained(jit_compile):
        layers = [*map(make, (StackedFiltersConv, ResponseNormalization, FastConv, Maxout))]
        layers += [TiedColumnsConv(2, column_sizes=(3,)), keras.layers.Concatenate()]
        layers += [keras.layers.GlobalAveragePooling2D()]
        model = keras.Sequential([keras.Input(IMAGES.shape[1:]), *layers])
        before = randomize(model)
        model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=jit_compile)
        model.fit(IMAGES, noise(1, len(IMAGES), 4), batch_size=16, shuffle=False, verbose=0)
        return [after - start for after, start in zip(model.get_weights(), before, strict=True)]

    for compiled, plain in zip(trained(True), trained(False), strict=True):
        assert plain.any()
        assert_close(compiled, plain, tolerance=1e-3)


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="torch.compile takes minutes")
def test_zoom_columns_predict_the_same_when_compiled():
    model = model_of(make(ZoomColumns))
    model.compile(jit_compile=True)
    assert_close(model.predict_on_batch(IMAGES), model(IMAGES), tolerance=1e-4)


@every_layer
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision(kind, dtype):
    mixed = model_of(make(kind, dtype=f"mixed_{dtype}"))
    outputs = mixed(IMAGES)
    exact = kind in (RandomPlacement, Scout)  # 16 bits would misplace a window by pixels
    assert keras.backend.standardize_dtype(outputs.dtype) == ("float32" if exact else dtype)
    assert all(weight.dtype == "float32" for weight in mixed.weights)
    full = model_of(make(kind))
    assert_close(outputs, full(IMAGES), tolerance=0.1 if dtype == "bfloat16" else 0.02)
    if kind is Scout and dtype == "bfloat16":
        return  # rounding switches some of its ReLUs, and with them whole paths of the gradient
    upstream = noise(1, *outputs.shape)
    # Rounded alike, so that both find the same maxima.
    images = keras.ops.convert_to_numpy(keras.ops.cast(keras.ops.cast(IMAGES, dtype), "float32"))
    pairs = (layer_gradients(model, images, upstream) for model in (mixed, full))
    for ours, exact in zip(*pairs, strict=True):
        ours, exact = (keras.ops.convert_to_numpy(each) for each in (ours, exact))
        assert np.linalg.norm(ours - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_the_weight_options_of_conv2d_hold_under_fit(kind):
    layer = make(
        kind,
        kernel_initializer="ones",
        bias_initializer=keras.initializers.Constant(2),
        kernel_regularizer=keras.regularizers.L1(1.0),
        bias_regularizer=keras.regularizers.L2(1.0),
        kernel_constraint=keras.constraints.MaxNorm(0.5, axis=(0, 1, 2)),
        bias_constraint=keras.constraints.UnitNorm(),
    )
    layer = kind.from_config(layer.get_config())
    layer.build(IMAGES.shape)
    kernels, biases = layer.get_weights()[::2], layer.get_weights()[1::2]
    penalty = sum(kernel.size for kernel in kernels) + 4 * sum(bias.size for bias in biases)
    assert_close(sum(layer.losses), np.array(penalty))

    model = model_of(layer)
    model.compile("sgd", "mse")
    model.fit(IMAGES, np.zeros((len(IMAGES), model.output_shape[1])), batch_size=16, verbose=0)
    for kernel, bias in zip(layer.get_weights()[::2], layer.get_weights()[1::2], strict=True):
        assert np.sqrt((kernel**2).sum((0, 1, 2))) == pytest.approx(0.5, abs=1e-4)
        assert np.linalg.norm(bias) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_without_a_bias(kind):
    model = model_of(make(kind, use_bias=False))
    assert all(weight.ndim == 4 for weight in model.weights)
    assert not keras.ops.convert_to_numpy(for_inference(model)(0 * IMAGES)).any()


@every_layer
@pytest.mark.parametrize("tuned_for", [1, 512])
def test_folding_changes_no_answer(kind, tuned_for):
    model = model_of(make(kind))
    folded = for_inference(model, tuned_for)
    for images in (IMAGES[:1], IMAGES):
        assert_close(folded(images), model(images))


@pytest.mark.slow
def test_a_keras_file_opens_in_a_fresh_tensorflow_process(tmp_path):
    """Under `make test-backends` the file also crosses from JAX and PyTorch."""
    model = model_of(*map(make, ARGUMENTS))
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "images.npy", IMAGES)
    script = """
import keras, numpy as np, tensorflow as tf
import app.layers
model, images = keras.saving.load_model("model.keras"), tf.constant(np.load("images.npy"))
with tf.GradientTape() as tape:
    tape.watch(images)
    outputs = model(images)
model.export("saved", verbose=False)
saved = tf.saved_model.load("saved")
served = saved.serve(images)
np.savez("answers.npz", outputs=outputs, served=served, gradient=tape.gradient(outputs, images))
"""
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    answers, expected = np.load(tmp_path / "answers.npz"), model(IMAGES)
    assert_close(answers["outputs"], expected)
    assert_close(answers["served"], expected)
    upstream = np.ones(tuple(expected.shape), "float32")
    assert_close(answers["gradient"], layer_gradients(model, IMAGES, upstream)[0], tolerance=1e-4)


def test_docstring_examples():
    names = [found.name for found in pkgutil.walk_packages(app.layers.__path__, "app.layers.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) >= len(ARGUMENTS)
    assert not any(result.failed for result in results)
