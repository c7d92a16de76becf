import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

from app.layers.convolution import Axis, Geometry, choice, choose_form
from app.layers.convolution.banded import Banded
from app.layers.convolution.direct import Direct
from app.layers.convolution.spectral import Spectral
from app.layers.convolution.unrolled import Unrolled
from tests.app.layers import references
from tests.app.layers.backend import assert_close, gradients, noise

# JAX compiles every operation again for each shape.
EXAMPLES = 8 if keras.backend.backend() == "jax" else 40


@st.composite
def axes(draw):
    size, stride = draw(st.integers(1, 13)), draw(st.integers(1, 3))
    before, after = draw(st.integers(0, 4)), draw(st.integers(0, 4))
    return Axis(size, draw(st.integers(1, size + before + after)), stride, before, after)


def check(form, batch_size=2):
    geometry = form.geometry
    rows, columns = geometry.rows, geometry.columns
    images = noise(0, batch_size, rows.size, columns.size, geometry.channels)
    kernel, bias = noise(1, *geometry.kernel_shape), noise(2, geometry.filters)
    upstream = noise(3, batch_size, *geometry.output_shape)
    layout = (rows.stride, columns.stride), [(a.before, a.after) for a in (rows, columns)]

    def convolve(images, kernel, bias):
        return form.apply(images, form.prepare(kernel), bias)

    maps = convolve(*map(ops.convert_to_tensor, (images, kernel, bias)))
    assert_close(maps, references.correlate(images, kernel, *layout) + bias)
    expected = [*references.correlate_backward(images, kernel, *layout, upstream)]
    expected.append(upstream.sum((0, 1, 2)))
    actual = gradients(convolve, [images, kernel, bias], upstream)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ops.convert_to_numpy(ours), theirs, atol=2e-4, rtol=2e-5)


@pytest.mark.parametrize("kind", [Direct, Banded, Spectral, Unrolled])
@settings(max_examples=EXAMPLES, deadline=None, derandomize=True)
@given(axes(), axes(), st.integers(1, 3), st.integers(1, 4), st.integers(1, 8))
def test_every_form_equals_the_definition(kind, rows, columns, channels, filters, tile):
    geometry = Geometry(rows, columns, channels, filters)
    check(kind(geometry, min(tile, columns.output)) if issubclass(kind, Banded) else kind(geometry))


def test_spectral_form_with_many_channels():
    check(Spectral(Geometry(Axis(5, 3, 1, 1, 1), Axis(4, 2), 20, 14)))


def test_spectral_form_stays_exact_with_a_photo_sized_kernel():
    check(Spectral(Geometry(Axis(224, 169, 8), Axis(224, 169, 8), 1, 1)), batch_size=1)


@pytest.mark.parametrize(("size", "kernel"), [(32, 25), (32, 17), (224, 169)])
@pytest.mark.parametrize("batch_size", [8, 16, 128])
def test_large_kernels_never_run_directly(size, kernel, batch_size):
    geometry = Geometry(Axis(size, kernel), Axis(size, kernel), 3, 6)
    assert not isinstance(choose_form(geometry, batch_size), Direct)


def test_an_accelerator_keeps_its_own_convolution_except_for_huge_kernels(monkeypatch):
    monkeypatch.setattr(choice, "_has_accelerator", lambda: True)
    small, huge = Axis(32, 17), Axis(224, 113)
    assert isinstance(choose_form(Geometry(small, small, 3, 6), 128), Direct)
    assert isinstance(choose_form(Geometry(huge, huge, 3, 6), 32), Spectral)


@pytest.mark.parametrize(
    ("has_avx512", "limit", "expected"),
    [
        (True, "", Banded),
        (True, "AVX512_CORE", Banded),
        (True, "avx2", Spectral),
        (False, "", Spectral),
    ],
)
def test_the_form_follows_the_vector_width(monkeypatch, has_avx512, limit, expected):
    monkeypatch.setattr(choice, "_has_accelerator", lambda: False)
    monkeypatch.setattr(choice, "_has_avx512", lambda: has_avx512)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert type(choose_form(Geometry(Axis(32, 5), Axis(32, 5), 18, 6), 32)) is expected
