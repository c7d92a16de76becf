"""What every registered layer and model must do. `cases.py` has an instance of each."""

import doctest
import importlib
import inspect
import itertools
import json
import os
import pkgutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

import app.layers
import app.models
from app.layers import (
    FastConv,
    Maxout,
    ResponseNormalization,
    StackedFiltersConv,
    TiedColumnsConv,
    Whitening,
    ZoomColumns,
    for_inference,
)
from app.layers.base_conv import BaseConv
from app.layers.image_classifier import ImageClassifier
from app.layers.objects.finder import ObjectFinder
from app.training.building import dtype_policy
from tests.app.layers.backend import assert_close, layer_gradients, noise, randomize
from tests.app.layers.cases import CASES, IMAGES

CONVOLUTIONS = [kind for kind in CASES if issubclass(kind, BaseConv)]
every_layer = pytest.mark.parametrize("kind", CASES)


def make(kind, **options):
    own = {name: each() if callable(each) else each for name, each in CASES[kind].arguments.items()}
    return kind(**own, **options, **({"activation": "tanh"} if kind in CONVOLUTIONS else {}))


def outputs_of(layer, images, **options):
    return keras.tree.flatten(layer(*CASES[type(layer)].inputs(images), **options))


def model_of(layer):
    """With random weights. It returns all of the layer's outputs as one float32 vector."""
    images = keras.Input(IMAGES.shape[1:])
    flat = [ops.cast(ops.reshape(each, (-1,)), "float32") for each in outputs_of(layer, images)]
    model = keras.Model(images, ops.concatenate(flat))
    randomize(model)
    return model


def modules_of(*packages):
    found = (pkgutil.walk_packages(each.__path__, f"{each.__name__}.") for each in packages)
    return [importlib.import_module(module.name) for modules in found for module in modules]


def test_no_registered_or_public_layer_is_missing_from_the_cases():
    modules_of(app.layers, app.models)
    registered = keras.saving.get_custom_objects().items()
    assert {kind for name, kind in registered if name.startswith("scaleproof>")} == set(CASES)
    assert set(filter(inspect.isclass, vars(app.layers).values())) <= set(CASES)


@every_layer
def test_the_config_survives_json(kind):
    layer = make(kind)
    stored = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    assert stored["registered_name"] == f"scaleproof>{kind.__name__}"
    assert set(CASES[kind].arguments) <= set(stored["config"])
    copy = keras.saving.deserialize_keras_object(stored)
    assert json.dumps(copy.get_config()) == json.dumps(layer.get_config())
    assert_close(model_of(copy)(IMAGES), model_of(layer)(IMAGES), tolerance=0)


@every_layer
@pytest.mark.parametrize("training", [False, True])
def test_symbolic_shapes_are_the_real_ones(kind, training):
    layer = make(kind)
    promised = outputs_of(layer, keras.Input(batch_shape=IMAGES.shape), training=training)
    real = outputs_of(layer, ops.array(IMAGES), training=training)
    assert [each.shape for each in promised] == [tuple(each.shape) for each in real]
    if kind.__name__ in app.layers.__all__:
        shapes = (each.compute_output_shape(IMAGES.shape) for each in (make(kind), layer))
        assert next(shapes) == next(shapes)


@every_layer
def test_a_default_of_channels_first_spoils_no_saved_layer(kind, request):
    def results(model):
        upstream = np.ones(1, "float32")
        return [
            model(IMAGES),
            *(() if CASES[kind].scans else layer_gradients(model, IMAGES, upstream)),
        ]

    expected = results(model := model_of(make(kind)))
    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    keras.config.set_image_data_format("channels_first")
    copy = keras.Model.from_config(model.get_config())
    copy.set_weights(model.get_weights())
    for ours, theirs in zip(results(copy), expected, strict=True):
        assert_close(ours, theirs)
    if kind.__name__ in app.layers.__all__ and kind is not Whitening:
        with pytest.raises(ValueError, match='data_format="channels_last"'):
            make(kind)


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
@pytest.mark.parametrize("kind", [ZoomColumns, ImageClassifier])
def test_closer_looks_predict_the_same_when_compiled(kind):
    model = model_of(make(kind))
    model.compile(jit_compile=True)
    assert_close(model.predict_on_batch(IMAGES), model(IMAGES), tolerance=1e-4)


@every_layer
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision(kind, dtype):
    with dtype_policy(f"mixed_{dtype}"):
        layer = make(kind)
    mixed, full = model_of(layer), model_of(make(kind))
    first = keras.backend.standardize_dtype(outputs_of(layer, ops.array(IMAGES))[0].dtype)
    assert first == ("float32" if CASES[kind].gives_float32 else dtype)
    assert all(weight.dtype == "float32" for weight in mixed.weights)
    outputs = mixed(IMAGES)
    assert_close(outputs, full(IMAGES), tolerance=0.1 if dtype == "bfloat16" else 0.02)
    if CASES[kind].scans or (CASES[kind].rough_gradient and dtype == "bfloat16"):
        return
    upstream = noise(1, *outputs.shape)
    # Rounded alike, so that both find the same maxima.
    images = ops.convert_to_numpy(ops.cast(ops.cast(IMAGES, dtype), "float32"))
    found, expected = (
        [ops.convert_to_numpy(each) for each in layer_gradients(model, images, upstream)]
        for model in (mixed, full)
    )
    floor = 1e-3 * max(map(np.linalg.norm, expected))  # a bias under a softmax has no gradient
    for ours, exact in zip(found, expected, strict=True):
        assert np.linalg.norm(ours - exact) < 0.1 * max(np.linalg.norm(exact), floor)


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
    model.compile("sgd", lambda _, outputs: ops.mean(ops.square(outputs)))
    model.fit(IMAGES, np.zeros(len(IMAGES)), batch_size=16, verbose=0)
    for kernel, bias in zip(layer.get_weights()[::2], layer.get_weights()[1::2], strict=True):
        assert np.sqrt((kernel**2).sum((0, 1, 2))) == pytest.approx(0.5, abs=1e-4)
        assert np.linalg.norm(bias) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_without_a_bias(kind):
    model = model_of(make(kind, use_bias=False))
    assert all(weight.ndim == 4 for weight in model.weights)
    assert not keras.ops.convert_to_numpy(for_inference(model)(0 * IMAGES)).any()


@pytest.mark.parametrize("kind", [*CONVOLUTIONS, ZoomColumns, ImageClassifier])
@pytest.mark.parametrize("tuned_for", [1, 512])
def test_folding_changes_no_answer(kind, tuned_for):
    model = model_of(make(kind))
    folded = for_inference(model, tuned_for)
    for images in (IMAGES[:1], IMAGES):
        assert_close(folded(images), model(images))


@pytest.mark.slow
def test_a_keras_file_opens_in_a_fresh_tensorflow_process(tmp_path):
    """On JAX and PyTorch, this also compares every layer with what TensorFlow computes."""
    images = keras.Input(IMAGES.shape[1:])
    layers = {kind: make(kind) for kind in CASES}
    # Scans take long to trace, so one that is part of another layer runs only there.
    parts = {type(part) for each in layers.values() for part in each._flatten_layers(False)}
    parts -= {ObjectFinder}  # which its detector skips for images as small as these
    kinds = [kind for kind in CASES if not (CASES[kind].scans and kind in parts)]
    outputs = {kind: model_of(layers[kind])(images) for kind in kinds}
    model = keras.Model(images, [*outputs.values()])
    has_gradient = [not CASES[kind].scans for kind in kinds]
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "images.npy", IMAGES)
    script = f"""
import itertools, keras, numpy as np, tensorflow as tf
import app.layers
model, images = keras.saving.load_model("model.keras"), tf.constant(np.load("images.npy"))
with tf.GradientTape() as tape:
    tape.watch(images)
    outputs = model(images)
model.export("saved", verbose=False)
saved = tf.saved_model.load("saved")
np.savez("outputs.npz", *outputs)
np.savez("served.npz", *saved.serve(images))
np.save("gradient.npy", tape.gradient([*itertools.compress(outputs, {has_gradient})], images))
"""
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    expected = model(IMAGES)
    for name in ("outputs.npz", "served.npz"):
        for found, own in zip(np.load(tmp_path / name).values(), expected, strict=True):
            assert_close(found, own, tolerance=1e-4)
    model = keras.Model(images, [*itertools.compress(outputs.values(), has_gradient)])
    gradient = layer_gradients(model, IMAGES, np.ones(1, "float32"))[0]
    assert_close(np.load(tmp_path / "gradient.npy"), gradient, tolerance=1e-4)


def test_docstring_examples():
    results = [doctest.testmod(module) for module in modules_of(app.layers)]
    assert sum(result.attempted for result in results) >= len(app.layers.__all__)
    assert not any(result.failed for result in results)
