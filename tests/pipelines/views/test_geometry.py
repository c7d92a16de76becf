import tracemalloc
from typing import get_args

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipelines.views.geometry import fit_images, view_images
from pipelines.views.protocols import PROTOCOLS, ProtocolName, View
from scaleproof.images import geometry


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 1), dtype=np.uint8)


def resized(image, height, width):
    """Pillow's antialiased bicubic, in floating point."""
    plane = Image.fromarray(image[..., 0].astype(np.float32))
    values = np.asarray(plane.resize((width, height), Image.Resampling.BICUBIC))
    return values.clip(0, 255)[..., None]


def show(image, size, view, fit="crop"):
    return view_images(image[None], size, fit, view).numpy()[0]


def assert_rounds_to(actual, expected):
    assert actual.dtype == np.uint8
    np.testing.assert_allclose(actual, expected, atol=0.51)


def test_protocols_have_the_papers_scales():
    assert tuple(PROTOCOLS) == get_args(ProtocolName)
    assert PROTOCOLS["seven-scales"].scales == (150, 140, 120, 100, 80, 60, 50)
    assert PROTOCOLS["seven-scales-mirror"].scales == PROTOCOLS["seven-scales"].scales
    assert PROTOCOLS["center-crops"].scales == (100, 114, 133)


@pytest.mark.parametrize("side", [28, 32])
@pytest.mark.parametrize(
    ("protocol", "mode"),
    [
        ("seven-scales", "constant"),
        ("seven-scales-mirror", "symmetric"),
        ("seven-scales-smear", "edge"),
    ],
)
def test_seven_scales_resize_then_crop_or_fill(side, protocol, mode):
    image = noise(side, side)
    for view in PROTOCOLS[protocol].views:
        new = round(side * view.scale / 100)
        expected, start = resized(image, new, new), abs(new - side) // 2
        if new >= side:
            expected = expected[start : start + side, start : start + side]
        else:
            expected = np.pad(expected, [(start, side - new - start)] * 2 + [(0, 0)], mode)
        assert_rounds_to(show(image, (side, side), view), expected)


def test_center_crops_crop_then_resize():
    image = noise(32, 32)
    for view, cut in zip(PROTOCOLS["center-crops"].views, (0, 2, 4), strict=True):
        expected = resized(image[cut : 32 - cut, cut : 32 - cut], 32, 32)
        assert_rounds_to(show(image, (32, 32), view), expected)


def test_a_large_photo_is_enlarged_from_its_own_pixels():
    photo = noise(48, 70)
    np.testing.assert_array_equal(show(photo, (32, 32), View(zoom=1.5)), photo[8:40, 19:51])
    np.testing.assert_array_equal(show(photo, (36, 36), View(keep=0.75)), photo[6:42, 17:53])


def test_crop_keeps_the_centre_and_pad_keeps_everything():
    photo = noise(40, 80)
    assert_rounds_to(show(photo, (20, 20), View()), resized(photo[:, 20:60], 20, 20))
    padded = np.pad(resized(photo, 10, 20), [(5, 5), (0, 0), (0, 0)])
    assert_rounds_to(show(photo, (20, 20), View(), "pad"), padded)


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_an_image_of_the_right_size_is_untouched(fit):
    images = noise(9, 14)[None]
    np.testing.assert_array_equal(fit_images(images, (9, 14), fit), images)


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_a_graph_for_any_size_equals_eager_fitting(fit):
    signature = [tf.TensorSpec((None, None, None, 1), tf.uint8)]
    graph = tf.function(lambda images: fit_images(images, (8, 10), fit), input_signature=signature)
    assert graph.get_concrete_function().output_shapes == [None, 8, 10, 1]
    for size in [(8, 10), (33, 17), (1, 100_000), (100_000, 1)]:
        images = noise(*size)[None]
        np.testing.assert_array_equal(graph(images), fit_images(images, (8, 10), fit))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    original=st.tuples(st.integers(1, 60), st.integers(1, 60)),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    view=st.sampled_from([view for protocol in PROTOCOLS.values() for view in protocol.views]),
    fit=st.sampled_from(["crop", "pad"]),
)
def test_white_stays_white_and_centred_at_any_size(original, size, view, fit):
    shown = show(np.full((*original, 1), 255, np.uint8), size, view, fit)[..., 0]
    assert shown.shape == size
    assert set(np.unique(shown)) <= {0, 255}
    assert shown.any()
    if fit == "crop" and (view.zoom >= 1 or view.fill in ("mirror", "smear")):
        assert shown.all()
    elif view.fill == "black":
        for axis in (0, 1):
            lit = np.flatnonzero(shown.any(axis=1 - axis))
            assert abs((size[axis] - 1 - lit[-1]) - lit[0]) <= 1


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("shape", [(24, 30, 3), (101, 47, 3), (9, 200, 1), (1, 1, 3), (48, 60, 1)])
def test_arrays_get_tensorflows_pixels_but_for_rounding(fit, shape):
    images = np.random.default_rng(0).integers(0, 256, (2, *shape), dtype=np.uint8)
    smaller = [View(zoom=0.6, fill=fill) for fill in ("black", "mirror", "smear")]
    for view in (View(), View(keep=0.75), View(zoom=1.4), *smaller):
        own = geometry.view_images(images, (24, 30), fit, view.keep, view.zoom, view.fill)
        expected = view_images(images, (24, 30), fit, view).numpy()
        assert (own.shape, own.dtype) == (expected.shape, expected.dtype)
        differences = np.abs(own.astype(int) - expected)
        assert differences.max() <= 1
        assert differences.mean() < 0.01


@pytest.mark.parametrize("shape", [(1, 1, 200_000, 1), (1, 200_000, 1, 1)])
def test_stretching_a_long_thin_array_takes_little_memory(shape):
    tracemalloc.start()
    try:
        stretched = geometry.view_images(np.full(shape, 77, np.uint8), (224, 224), "stretch")
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    assert (stretched == 77).all()
