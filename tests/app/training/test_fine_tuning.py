"""A step through frozen batch normalisation, against Keras's own layers run eagerly."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from app.layers.head import Head
from app.models import ImageClassifier
from app.recipes import Schedule
from app.training import TrainingStep
from app.training.building import dtype_policy

IMAGES = np.random.default_rng(0).normal(size=(4, 12, 10, 3)).astype(np.float32)
BATCH = {"image": IMAGES, "label": np.array([0, 1, 2, 1])}
DESCENT = Schedule(batch_size=4, optimizer="sgd", weight_decay=0)


def norm(**options):
    return layers.BatchNormalization(trainable=False, **options)


class Block(keras.Layer):
    """Hides its pair from Keras's graph, and uses the convolution's maps twice."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = layers.DepthwiseConv2D(3, depth_multiplier=2), norm()

    def call(self, images):
        maps = self.convolution(images)
        return self.norm(maps) + maps


def network(policy="float32"):
    """Calls its backbone twice. The last two kernels are larger than their maps."""
    with dtype_policy(policy):
        parts = [
            *(layers.Conv2D(4, 3, padding="same", trainable=False), norm(), layers.ReLU()),
            Block(),
            *(layers.Conv2D(8, 1, use_bias=False), norm(center=False, scale=False)),
            *(layers.Conv2D(8, 1, activation="tanh"), norm()),
            *(layers.Conv2D(16, (3, 4), strides=(3, 2)), norm()),
            *(layers.Conv2D(6, 3, strides=2, padding="same", use_bias=False), norm()),
        ]
        backbone, images = keras.Sequential(parts), keras.Input(IMAGES.shape[1:])
        maps = backbone(images) + backbone(keras.ops.flip(images, 2))
        return ImageClassifier(keras.Model(images, layers.Flatten()(maps)), Head(layers.Dense(3)))


def randomize(model):
    random = np.random.default_rng(1)
    for weight in model.weights:
        is_factor = weight.name in ("gamma", "moving_variance")
        weight.assign(random.uniform(*(0.5, 1.5) if is_factor else (-0.3, 0.3), weight.shape))
    return model


@pytest.mark.parametrize(
    ("policy", "xla", "tolerance"),
    [("float32", False, 1e-4), ("float32", True, 1e-4), ("mixed_bfloat16", False, 0.05)],
)
def test_the_step_follows_the_plain_gradient_of_weights_set_after_tracing(policy, xla, tolerance):
    plain, model = randomize(network()), network(policy)
    with tf.GradientTape() as tape:
        logits = plain.look(IMAGES, training=True)["logits"]
        loss = tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(BATCH["label"], logits)
        )
    expected = tape.gradient(loss, plain.trainable_weights)

    step = TrainingStep(model, DESCENT, xla=xla)
    step.one(BATCH, tf.constant(0.0))
    for variable in step.variables:
        variable.assign(tf.zeros_like(variable))
    randomize(model)
    np.testing.assert_allclose(step.one(BATCH, tf.constant(1.0))[0], loss, rtol=tolerance)
    pairs = zip(plain.trainable_weights, model.trainable_weights, expected, strict=True)
    for before, after, gradient in pairs:
        assert np.linalg.norm(before - after - gradient) < tolerance * np.linalg.norm(gradient)


def test_mirrored_weights_take_the_same_step():
    model = randomize(network())
    TrainingStep(model, DESCENT).one(BATCH, tf.constant(1.0))
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        mirrored = randomize(network())
        step = TrainingStep(mirrored, DESCENT)
    step.one(BATCH, tf.constant(1.0))
    for found, expected in zip(mirrored.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_step_takes_the_fast_forms_and_the_model_does_not():
    def count(function, kind, *arguments):
        graph = function.get_concrete_function(*arguments).graph
        return sum(operation.type == kind for operation in graph.get_operations())

    model = network("mixed_bfloat16")
    step, arguments = (
        TrainingStep(model, DESCENT).one,
        (tf.nest.map_structure(tf.constant, BATCH), 1.0),
    )
    assert count(step, "ExtractImagePatches", *arguments) == 2 * 2
    assert count(step, "DepthwiseConv2dNative", *arguments) == 2 * 2
    assert count(tf.function(model), "DepthwiseConv2dNative", IMAGES) == 2
