"""A graph for images of any size reads them in bands, which must change no result."""

import keras
import numpy as np
import pytest
from keras import ops

from app.layers.looks.windows import read_windows
from tests.app.layers.backend import assert_close, noise

pytestmark = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="the others know every size"
)

FRAMES = np.float32([[0, 0, 1, 1], [0.2, 0, 0.8, 1], [0, -0.3, 1, 1.3]])
WINDOWS = {
    "whole, and mirrored": [[0, 0, 1, 1], [1, 0, 0, 1]],
    "close, and in a corner": [[0.4, 0.3, 0.45, 0.36], [0.75, 0.8, 1, 1]],
    "overhanging, and tiny": [[-2, -1, 2, 3], [0.5, 0.5, 0.501, 0.501]],
}


def read(images, windows):
    return read_windows(images, ops.array(FRAMES), windows, (64, 84))


@pytest.fixture(scope="module")
def traced():
    import tensorflow as tf

    signature = [tf.TensorSpec((None, None, None, 3)), tf.TensorSpec((None, 2, 4))]
    return tf.function(read, input_signature=signature, autograph=False)


@pytest.mark.parametrize("size", [(1, 2), (64, 84), (401, 157)])
@pytest.mark.parametrize("name", WINDOWS)
def test_bands_give_what_the_whole_image_gives(traced, name, size):
    images = ops.array(noise(0, 3, *size, 3))
    windows = ops.array(np.float32([WINDOWS[name], WINDOWS[name][::-1], WINDOWS[name]]))
    assert_close(traced(images, windows), read(images, windows))


@pytest.mark.parametrize("size", [(20, 24), (64, 84)])
def test_bytes_give_what_floats_give_where_most_columns_are_not_read(size):
    import tensorflow as tf

    def read_narrow(images):
        windows = ops.array([[0.5, 0.1, 0.6, 0.9], [0.72, 0.4, 0.55, 0.5]])
        return read_windows(images, ops.array(FRAMES[:2]), windows, size)

    images = np.random.default_rng(0).integers(0, 256, (2, 150, 701, 3), np.uint8)
    traced = tf.function(
        read_narrow, input_signature=[tf.TensorSpec((None, None, None, 3), "uint8")]
    )
    assert_close(traced(images), read_narrow(ops.cast(images, "float32")), 1e-4)


def test_a_window_that_is_no_number_spoils_no_other_image(traced):
    images, windows = ops.array(noise(0, 3, 90, 120, 3)), np.float32(list(WINDOWS.values()))
    expected = read(images, ops.array(windows))
    windows[0] = np.nan
    assert_close(traced(images, windows)[2:], expected[2:])
