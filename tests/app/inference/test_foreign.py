import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from scaleproof.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 1, 1, 3), np.uint8).repeat(6, 1).repeat(8, 2)
MEANS = IMAGES.mean(axis=(1, 2))


@pytest.fixture
def load(tmp_path):
    def load(model, **flags):
        path = model
        if isinstance(model, keras.Model):
            model.save(path := tmp_path / "their.keras")
        return load_classifier(path, ForeignSettings(**flags))

    return load


@pytest.fixture
def rewritten(tmp_path):
    """Save a model, and change its file's configuration and metadata."""

    def rewritten(model, change):
        model.save(path := tmp_path / "earlier.keras")
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        texts = {name: json.loads(files[name]) for name in ("config.json", "metadata.json")}
        change(*texts.values())
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, json.dumps(texts[name]) if name in texts else content)
        return path

    return rewritten


@pytest.fixture
def saved_model(tmp_path):
    def saved_model(function, shape=(None, 6, 8, 3), dtype=tf.float32):
        traced = tf.function(function, autograph=False).get_concrete_function
        tf.saved_model.save(tf.Module(), tmp_path / "their/1", traced(tf.TensorSpec(shape, dtype)))
        return tmp_path / "their"

    return saved_model


@pytest.mark.parametrize("activation", [None, "softmax", "log_softmax"])
def test_logits_and_probabilities_give_the_same_answer(load, colour_model, activation):
    model = load(colour_model((0, 1, 2), (6, 8, 3), 0.002, activation))
    assert (model.input_shape, len(model.class_names)) == ((6, 8, 3), 3)
    np.testing.assert_allclose(
        model.probabilities(IMAGES), softmax(0.002 * MEANS, axis=1), atol=1e-5
    )


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_one_unit_is_the_second_of_two_classes(load, colour_model, activation):
    model = load(colour_model((0,), (6, 8, 3), 0.002, activation))  # its logits look like shares
    second = expit(0.002 * MEANS[:, 0])
    assert len(model.class_names) == 2
    np.testing.assert_allclose(model.probabilities(IMAGES), np.c_[1 - second, second], atol=1e-5)


def test_pixels_follow_the_flags(load, colour_model):
    flags = {"pixel_range": (-1, 1), "pixel_mean": (0.1, 0.2, 0.3), "pixel_std": (0.5,)}
    model = load(colour_model((0, 1, 2), (6, 8, 3), 1), **flags)
    expected = softmax((MEANS / 127.5 - 1 - [0.1, 0.2, 0.3]) / 0.5, axis=1)
    np.testing.assert_allclose(model.probabilities(IMAGES), expected, atol=1e-5)


def test_bgr_comes_before_the_means(load, colour_model):
    model = load(colour_model((0, 1, 2), (6, 8, 3)), bgr=True, pixel_mean=(10, 50, 90))
    expected = softmax(0.05 * (MEANS[:, ::-1] - [10, 50, 90]), axis=1)
    np.testing.assert_allclose(model.probabilities(IMAGES), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "activation", "keys"),
    [("logits", None, ()), ("species", "softmax", ()), ("species", None, ("a", "logits"))],
)
def test_of_several_outputs_the_named_one_or_the_softmax_is_read(load, name, activation, keys):
    images = keras.Input((6, 8, 3))
    means = keras.layers.GlobalAvgPool2D()(images / 50)
    scores = keras.layers.Activation(activation, name=name)(means)
    box = keras.layers.Dense(4, "sigmoid", name="box")(means)
    outputs = dict(zip(keys, (box, scores), strict=False)) or [box, scores]
    model = load(keras.Model(images, outputs))
    np.testing.assert_allclose(model.probabilities(IMAGES), softmax(MEANS / 50, axis=1), atol=1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_training_that_a_file_forces_is_turned_off(load, nested):
    images = keras.Input((6, 8, 3))
    augment = keras.Sequential([keras.layers.RandomBrightness(0.9), keras.layers.Dropout(0.5)])
    means = keras.layers.GlobalAvgPool2D()(augment(images, training=True) / 50)
    model = keras.Model(images, keras.layers.Dropout(0.5)(means, training=True))
    model = load(keras.Sequential([keras.Input((6, 8, 3)), model]) if nested else model)
    np.testing.assert_allclose(model.probabilities(IMAGES), softmax(MEANS / 50, axis=1), atol=1e-5)


def test_a_sequential_of_early_keras_3(load, rewritten):
    images = keras.Input((6, 8, 3))
    inner = keras.Model(images, keras.layers.Rescaling(1 / 50)(images))
    model = keras.Sequential([keras.Input((6, 8, 3)), inner, keras.layers.GlobalAvgPool2D()])

    def as_3_4_wrote_it(config, _):
        inner = config["config"]["layers"][1]["config"]
        inner |= {key: [inner[key]] for key in ("input_layers", "output_layers")}

    model = load(rewritten(model, as_3_4_wrote_it))
    np.testing.assert_allclose(model.probabilities(IMAGES), softmax(MEANS / 50, axis=1), atol=1e-5)


def test_a_file_of_keras_2_is_named_as_that(load, rewritten, colour_model):
    def as_2_wrote_it(config, metadata):
        config["module"] = "tf_keras.src.engine.functional"
        metadata["keras_version"] = "2.22.0"

    with pytest.raises(UserError, match=r"(?s)Keras 2 wrote it.*tf_keras.*\.export"):
        load(rewritten(colour_model(), as_2_wrote_it))


def test_a_mixed_precision_model_runs_in_float32(load):
    layers = [keras.layers.GlobalAvgPool2D(), keras.layers.Rescaling(0.03, dtype="mixed_bfloat16")]
    model = load(keras.Sequential([keras.Input((6, 8, 3)), *layers]))
    np.testing.assert_allclose(
        model.probabilities(IMAGES), softmax(0.03 * MEANS, axis=1), atol=1e-5
    )


def test_a_model_of_any_size_needs_one(load, colour_model):
    with pytest.raises(UserError, match="--image-size"):
        load(colour_model(shape=(None, None, 3)))
    assert load(colour_model(shape=(None, None, 3)), image_size=12).input_shape == (12, 12, 3)


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda x: tf.reduce_mean(x, (2, 3)) / 50, (None, 3, 6, 8), tf.float32),
        (lambda x: tf.reduce_mean(x, (1, 2), keepdims=True) / 50, (2, 6, 8, 3), tf.float64),
        (lambda x: {"logits": x[:, 0, 0] / 50, "features": x / 2}, (None, 6, 8, 3), tf.uint8),
        (lambda x: tf.squeeze(tf.reduce_mean(x, (1, 2))) / 50, (1, 6, 8, 3), tf.float32),
    ],
    ids=["channels first", "fixed batch", "whole numbers and two outputs", "squeezed"],
)
def test_saved_models_of_other_layouts(load, saved_model, function, shape, dtype):
    model = load(saved_model(function, shape, dtype))
    np.testing.assert_allclose(model.probabilities(IMAGES), softmax(MEANS / 50, axis=1), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "expected"), [({}, MEANS - 128), ({"pixel_range": (0, 127)}, MEANS * 127 / 255)]
)
def test_int8_pixels_are_not_clipped(load, saved_model, flags, expected):
    path = saved_model(lambda x: tf.cast(x[:, 0, 0], tf.float32) / 50, dtype=tf.int8)
    probabilities = load(path, **flags).probabilities(IMAGES)
    np.testing.assert_allclose(probabilities, softmax(expected.round() / 50, axis=1), atol=1e-5)
    for unfit in ((0, 255), (0, 1)):
        with pytest.raises(UserError, match="int8, which cannot hold"):
            load(path, pixel_range=unfit)


def test_a_keras_export_equals_its_model(load, colour_model, tmp_path):
    colour_model((0, 1, 2), (6, 8, 3)).export(tmp_path / "their", verbose=False)
    model = load(tmp_path / "their")
    np.testing.assert_allclose(
        model.probabilities(IMAGES), softmax(0.05 * MEANS, axis=1), atol=1e-5
    )


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda x: x * 2, (None, 784), "needs to take images"),
        (lambda x: x * 2, (None, 6, 8, 3), "not one score a class"),
        (lambda x: {"a": x[:, 0, 0], "b": x[:, 1, 1]}, (None, 6, 8, 3), "has 2 outputs"),
        (lambda x: tf.math.log(-x[:, 0, 0]), (None, 6, 8, 3), "NaN"),
        (lambda x: tf.nn.dropout(x[:, 0, 0], 0.5), (None, 6, 8, 3), "differently each time"),
    ],
)
def test_what_is_no_classifier_is_refused(load, saved_model, function, shape, message):
    with pytest.raises(UserError, match=message):
        load(saved_model(function, shape)).probabilities(IMAGES)


def test_code_in_a_file_is_never_run(load, tmp_path):
    marker = str(tmp_path / "ran")
    layer = keras.layers.Lambda(
        lambda x, marker: (open(marker, "w").close(), x[:, 0, 0])[1],  # noqa: PTH123
        output_shape=(3,),
        arguments={"marker": marker},
    )
    model = keras.Sequential([keras.Input((6, 8, 3)), layer])
    (tmp_path / "ran").unlink(missing_ok=True)
    with pytest.raises(UserError, match=r"Lambda.*model\.export") as refusal:
        load(model)
    assert not (tmp_path / "ran").exists()
    assert "safe_mode" not in str(refusal.value)


def test_a_custom_layer_is_named(load):
    class Corner(keras.Layer):
        def call(self, images):
            return images[:, 0, 0]

    with pytest.raises(UserError, match=r"`Corner`.*model\.export"):
        load(keras.Sequential([keras.Input((6, 8, 3)), Corner()]))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.keras", "damaged"),
        ("a.h5", "not a run"),
        ("a.onnx", "Cannot load"),
        ("saved_model.pb", "Cannot load"),
    ],
)
def test_other_files_are_refused(load, tmp_path, name, message):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(UserError, match=message):
        load(tmp_path / name)
