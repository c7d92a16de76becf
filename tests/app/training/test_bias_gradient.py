"""In bfloat16, a bias's gradient is the whole sum over a batch's pixels."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from app.layers.fast_conv import FastConv
from app.layers.head import Head
from app.models import ImageClassifier
from app.recipes import Schedule
from app.training import TrainingStep
from app.training.bias_gradient import gradients_of
from app.training.building import dtype_policy

IMAGES = np.random.default_rng(0).normal(size=(16, 28, 28, 3)).astype(np.float32)


def bias_after_a_step(convolution, policy):
    keras.utils.set_random_seed(0)
    with dtype_policy(policy):
        images, layer = keras.Input(IMAGES.shape[1:]), convolution(4, 3)
        reader = keras.Model(images, keras.layers.GlobalAvgPool2D()(layer(images)))
        model = ImageClassifier(reader, Head(keras.layers.Dense(3)))
    step = TrainingStep(model, Schedule(batch_size=16, optimizer="sgd", weight_decay=0))
    step.one({"image": IMAGES, "label": np.zeros(16, int)}, tf.constant(1.0))
    return layer.bias.numpy()


@pytest.mark.parametrize("convolution", [keras.layers.Conv2D, FastConv])
def test_a_step_moves_a_bias_as_far_as_in_float32(convolution):
    found, exact = (bias_after_a_step(convolution, each) for each in ("mixed_bfloat16", "float32"))
    assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(("layout", "shape"), [("NHWC", (4, 16, 16, 2)), ("NCHW", (4, 2, 16, 16))])
def test_ones_add_up_to_their_number(layout, shape):
    bias = tf.Variable(tf.zeros(2, tf.bfloat16))
    with tf.GradientTape() as tape:
        maps = tf.nn.bias_add(tf.zeros(shape, tf.bfloat16), bias, layout)
    assert gradients_of(tape, maps, [bias])[0].numpy().tolist() == [1024, 1024]
