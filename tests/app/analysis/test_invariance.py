import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from app.analysis import invariance
from app.analysis.feature_maps import column_maps
from app.models import Task, build_model
from app.recipes.networks import Sicnn

RANDOM = np.random.default_rng(0)
SMOOTH = gaussian_filter(RANDOM.uniform(size=(3, 32, 32, 3)), (0, 2, 2, 0)).astype(np.float32)
KERNEL = RANDOM.uniform(size=(5, 5, 3, 4))


@pytest.mark.parametrize(("zoom", "size"), [(2, 9), (0.5, 3)])
def test_transformed_filters_follow_the_image_and_sampled_ones_keep_their_norm(zoom, size):
    errors = invariance.errors(SMOOTH - 0.5, KERNEL, zoom)
    assert errors["transformed"] < 0.15 < errors["untransformed"]
    for sample in invariance.METHODS["sampled"]:
        sampled = sample(KERNEL, size)
        assert sampled.shape == (size, size, 3, 4)
        np.testing.assert_allclose(abs(sampled).sum((0, 1, 2)), KERNEL.sum((0, 1, 2)), rtol=1e-5)


def test_nothing_is_lost_at_the_same_size_and_blank_images_are_left_out():
    assert max(invariance.errors(SMOOTH, KERNEL, 1).values()) < 1e-5
    with_blank = np.concatenate([SMOOTH, 0 * SMOOTH])
    assert invariance.errors(with_blank, KERNEL, 2) == invariance.errors(SMOOTH, KERNEL, 2)


def test_a_columns_maps_are_those_that_the_classifier_reads():
    model = build_model(Sicnn(widths=(3, 4)), Task((32, 32, 3), 2, mean_image=0, channel_std=1))
    model.set_weights([RANDOM.normal(size=weight.shape) for weight in model.weights])
    features = model.reader(SMOOTH)
    for size, expected in zip((3, 5, 7), np.split(features, 6, axis=1), strict=False):
        final = column_maps(model.reader, SMOOTH, size)["final"]
        np.testing.assert_allclose(final.reshape(3, -1), expected, atol=1e-3)
