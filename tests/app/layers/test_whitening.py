import numpy as np
import pytest
from keras import ops
from scipy.linalg import fractional_matrix_power

from app.layers import Whitening
from tests.app.layers.backend import assert_close, noise

IMAGES = 100 + 20 * noise(0, 500, 3, 2, 2).cumsum(axis=1)


def adapted(*batches, **options):
    layer = Whitening(**options)
    layer.adapt(iter(batches))
    return layer


def test_it_equals_the_definition_however_the_images_are_batched():
    rows = IMAGES.reshape(500, -1).astype(float)
    rows -= rows.mean(1, keepdims=True)
    rows *= 5 / np.linalg.norm(rows, axis=1, keepdims=True)
    matrix = fractional_matrix_power(np.cov(rows.T, bias=True) + 0.2 * np.eye(12), -0.5).real
    expected = ((rows - rows.mean(0)) @ matrix).reshape(IMAGES.shape)
    for batches in ([IMAGES], [IMAGES[:7], IMAGES[7:]]):
        assert_close(adapted(*batches, scale=5, bias=0.2)(IMAGES), expected, tolerance=1e-4)


def test_brightness_and_contrast_do_not_matter_and_a_blank_image_stays_finite():
    layer = adapted(IMAGES)
    assert_close(layer(IMAGES / 3 + 40), layer(IMAGES), tolerance=1e-3)
    assert np.isfinite(ops.convert_to_numpy(layer(np.full_like(IMAGES, 255)))).all()


def test_after_few_images_new_ones_come_out_as_large_as_those():
    seen, new = noise(0, 2, 20, 8, 8, 3)
    layer = adapted(seen, scale=14)
    assert float(ops.std(layer(new)) / ops.std(layer(seen))) < 1.3


def test_it_cannot_adapt_to_nothing():
    with pytest.raises(ValueError, match="at least one image"):
        adapted()
