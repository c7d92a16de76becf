"""A graph for images of any size reads them in bands, which must change no result."""

import keras
import numpy as np
import pytest
from keras import ops

from app.layers.looks.first_look import FirstLook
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


@pytest.fixture(scope="module")
def on_bytes():
    """A first look, whose one window serves the whole batch, and two windows an image."""
    import tensorflow as tf

    def looks(images):
        windows = ops.array(np.float32(list(WINDOWS.values())))
        return FirstLook((64, 84), "pad")(images)[0], read(images, windows)

    return tf.function(looks, input_signature=[tf.TensorSpec((None, None, None, 3), "uint8")])


def test_every_operation_on_bytes_has_a_gpu_kernel(on_bytes):
    import tensorflow as tf
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op

    if not tf.test.is_built_with_cuda():
        pytest.skip("this build of TensorFlow lists no GPU kernels")

    def runs_on_a_gpu(node):
        return any(
            kernel.device_type in ("GPU", "DEFAULT")
            and all(node.attr[c.name].type in c.allowed_values.list.type for c in kernel.constraint)
            for kernel in get_registered_kernels_for_op(node.op).kernel
        )

    graph, uint8 = on_bytes.get_concrete_function().graph.as_graph_def(), tf.uint8.as_datatype_enum
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    nodes = [node for node in nodes if any(each.type == uint8 for each in node.attr.values())]
    assert "Cast" in {node.op for node in nodes}
    assert not {node.op for node in nodes if not runs_on_a_gpu(node)}


@pytest.mark.slow
def test_onnx_reads_bytes_of_any_size_as_tensorflow_does(on_bytes):
    tf2onnx, runtime = pytest.importorskip("tf2onnx"), pytest.importorskip("onnxruntime")
    model, _ = tf2onnx.convert.from_function(on_bytes, on_bytes.input_signature, opset=18)
    session = runtime.InferenceSession(model.SerializeToString())
    for size in ((150, 301), (64, 84), (9, 5)):
        images = np.random.default_rng(0).integers(0, 256, (3, *size, 3), np.uint8)
        first = FirstLook((64, 84), "pad")(images.astype("float32"))[0]
        assert_close(on_bytes(images)[0], first, 1e-4)
        for found, wanted in zip(
            session.run(None, {"images": images}), on_bytes(images), strict=True
        ):
            assert_close(found, wanted, 1e-3)
