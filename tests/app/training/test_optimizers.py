import keras
import numpy as np
import pytest
import tensorflow as tf

from app.recipes import Schedule
from app.training.optimizers import optimizer_for

MUON = Schedule(optimizer="muon", weight_decay=0)


def first_step(layer, channels, gradient):
    model = keras.Sequential([keras.Input((8, 8, channels)), layer])
    kernel, *others = model.trainable_variables
    before = kernel.numpy()
    gradients = [tf.reshape(gradient, kernel.shape), *map(tf.ones_like, others)]
    optimizer = optimizer_for(model, model.trainable_variables, MUON)
    optimizer.apply(gradients, [tf.constant(1.0)] * len(gradients))
    return (kernel.numpy() - before).reshape(gradient.shape)


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: keras.layers.Conv2D(6, 3, groups=3), 2),
        (lambda: keras.layers.DepthwiseConv2D(3, depth_multiplier=2), 1),
        (lambda: keras.layers.SeparableConv2D(4, 3, depth_multiplier=2), 1),
    ],
)
def test_muon_steps_each_group_as_a_convolution_of_its_own(make, inputs):
    gradient = np.random.default_rng(0).normal(size=(9 * inputs, 3, 2)).astype("float32")
    together = first_step(make(), 3 * inputs, gradient)
    for group in range(3):
        alone = first_step(keras.layers.Conv2D(2, 3), inputs, gradient[:, group])
        np.testing.assert_allclose(together[:, group], alone, atol=1e-5)
