import keras
import pytest

from app.layers import FastConv
from tests.app.layers.backend import assert_close, noise, randomize


@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel_size": 5},
        {"kernel_size": (4, 7), "padding": "same", "strides": (2, 3), "activation": "relu"},
        {"kernel_size": 17, "padding": "same", "use_bias": False},
    ],
)
@pytest.mark.parametrize("batch_size", [1, 64])
def test_it_takes_the_weights_of_conv2d_and_gives_its_answer(arguments, batch_size):
    images = noise(0, batch_size, 20, 23, 3)
    ours, stock = FastConv(6, **arguments), keras.layers.Conv2D(6, **arguments)
    ours.build(images.shape)
    stock.build(images.shape)
    stock.set_weights(randomize(ours))
    assert_close(ours(images), stock(images))
    assert ours.compute_output_shape(images.shape) == stock.compute_output_shape(images.shape)
