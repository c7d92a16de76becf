import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.layers import TiedColumnsConv, filter_transform
from app.layers.convolution.choice import _has_accelerator
from tests.app.layers import references
from tests.app.layers.backend import assert_close, layer_gradients, noise, randomize

seeded = settings(max_examples=30, deadline=None, derandomize=True)


@seeded
@given(st.integers(1, 9), st.integers(0, 8))
def test_a_grown_filter_is_the_smallest_that_solves_equation_4(size, growth):
    canonical = noise(size, size, size)
    transform = filter_transform(size, size + growth)
    grown = (transform @ canonical @ transform.T).ravel()
    one_axis = references.scaling_matrix(size, size + growth)
    scaling = np.kron(one_axis, one_axis)
    np.testing.assert_allclose(scaling.T @ grown, canonical.ravel(), atol=1e-9)
    smallest = np.linalg.lstsq(scaling.T, canonical.ravel().astype(float))[0]
    np.testing.assert_allclose(grown, smallest, atol=1e-9)


@seeded
@given(st.integers(1, 8), st.integers(1, 8))
def test_a_shrunk_filter_answers_a_patch_as_the_canonical_does_its_enlargement(size, growth):
    canonical, patch = noise(0, size + growth, size + growth), noise(1, size, size)
    transform = filter_transform(size + growth, size)
    enlarge = references.scaling_matrix(size, size + growth)
    response = np.sum(transform @ canonical @ transform.T * patch)
    assert response == pytest.approx(np.sum(enlarge @ patch @ enlarge.T * canonical))


def test_five_to_three_by_hand():
    halfway = [0.5, 0.5625, -0.0625]
    rows = [[1, 0, 0], halfway, [0, 1, 0], halfway[::-1], [0, 0, 1]]
    np.testing.assert_allclose(filter_transform(5, 3), np.transpose(rows))


@pytest.mark.parametrize(
    ("batch_size", "channels"), [(2, 3), (64, 32)], ids=["small", "large enough for spectra"]
)
def test_the_gradient_is_the_sum_over_columns_of_q_transposed(batch_size, channels):
    layer = TiedColumnsConv(channels)
    images, upstream = (
        noise(0, batch_size, 7, 6, channels),
        noise(1, batch_size, 7, 6, 6 * channels),
    )
    layer.build(images.shape)
    canonical, bias = randomize(layer)
    is_spectral = any(form.name == "spectral" for form in layer.forms(batch_size))
    assert is_spectral == (batch_size > 2 and not _has_accelerator())

    outputs, to_images, to_canonical = layer(images), 0, 0
    columns = [(size, step) for step in (1, -1) for size in (3, 5, 7)]
    for (size, step), output, own in zip(columns, outputs, np.split(upstream, 6, -1), strict=True):
        scaled, matrix = references.scale_filters(canonical, size)
        kernel, layout = scaled[:, ::step], ((1, 1), [(size // 2, size // 2)] * 2)
        assert_close(output, references.correlate(images, kernel, *layout) + bias)
        to_input, to_kernel = references.correlate_backward(images, kernel, *layout, own)
        to_images += to_input
        to_canonical += (matrix.T @ to_kernel[:, ::step].reshape(size**2, -1)).reshape(
            canonical.shape
        )

    to_bias = upstream.reshape(-1, channels).sum(0, dtype=float)
    actual = layer_gradients(layer, images, upstream)
    for ours, expected in zip(actual, [to_images, to_canonical, to_bias], strict=True):
        assert_close(ours, expected)


@pytest.mark.parametrize(
    ("padding", "strides", "margins"),
    [
        ("valid", 1, [(0, 0), (0, 0)]),
        (3, (2, 1), [(3, 3), (3, 3)]),
        ("same", 2, [(1, 2), (1, 1)]),
    ],
)
@pytest.mark.parametrize("size_is_known", [True, False])
def test_each_column_takes_its_own_input(padding, strides, margins, size_is_known):
    layer = TiedColumnsConv(2, 4, (4,), padding=padding, strides=strides, activation="relu")
    inputs = [keras.Input((9, 8, 1) if size_is_known else (None, None, 1)) for _ in range(2)]
    model = keras.Model(inputs, layer(inputs))
    kernel, bias = randomize(layer)
    images = [noise(seed, 2, 9, 8, 1) for seed in (0, 1)]
    if not size_is_known and keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        spec = tf.TensorSpec((None, None, None, 1))
        model = tf.function(model, input_signature=[[spec, spec]], autograph=False)
    for output, own, step in zip(model(images), images, (1, -1), strict=True):
        maps = references.correlate(own, kernel[:, ::step], layer.strides, margins) + bias
        assert_close(output, np.maximum(maps, 0))


def test_columns_add_no_weights():
    layer = TiedColumnsConv(64, column_sizes=(3, 5, 7, 9))
    assert len(layer(keras.Input((16, 16, 32)))) == 8
    assert [tuple(weight.shape) for weight in layer.weights] == [(5, 5, 32, 64), (64,)]


@pytest.mark.parametrize(
    ("arguments", "shape", "message"),
    [
        ({}, [(None, 8, 8, 1)] * 2, "or 6 with the same number of channels"),
        ({"column_sizes": (5,)}, [(None, 8, 8, 1), (None, 8, 8, 2)], "same number of channels"),
        ({}, (None, 8, 8), "batch, height, width, channels"),
        ({"padding": "valid"}, (None, 6, 6, 1), "kernel of 7 pixels does not fit an input of 6"),
        ({"padding": "full"}, (None, 8, 8, 1), "'full'"),
        ({"padding": -1}, (None, 8, 8, 1), "-1"),
        ({"column_sizes": (3, 0)}, (None, 8, 8, 1), "`column_sizes`"),
    ],
)
def test_wrong_arguments_are_explained(arguments, shape, message):
    with pytest.raises(ValueError, match=message):
        TiedColumnsConv(4, **arguments).build(shape)
