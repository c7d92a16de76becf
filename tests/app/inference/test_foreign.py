import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from pipelines.errors import UserError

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


def test_a_model_that_may_expect_other_pixels_gets_a_warning(load, colour_model, caplog):
    load(colour_model(), pixel_range=(0, 255))
    assert "--pixel-range" not in caplog.text
    load(colour_model())
    assert "--pixel-range 0 1" in caplog.text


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
    ],
    ids=["channels first", "fixed batch", "whole numbers and two outputs"],
)
def test_saved_models_of_other_layouts(load, saved_model, function, shape, dtype):
    model = load(saved_model(function, shape, dtype))
    np.testing.assert_allclose(model.probabilities(IMAGES), softmax(MEANS / 50, axis=1), atol=1e-5)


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
    [("a.keras", "damaged"), ("a.h5", "not a run"), ("saved_model.pb", "Cannot load")],
)
def test_other_files_are_refused(load, tmp_path, name, message):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(UserError, match=message):
        load(tmp_path / name)
