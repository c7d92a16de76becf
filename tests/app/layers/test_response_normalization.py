import numpy as np
import pytest

from app.layers import ResponseNormalization
from tests.app.layers.backend import assert_close, layer_gradients, noise


def normalize(maps, size, alpha, beta):
    reach = size // 2
    sums = [
        np.sum(maps[..., max(channel - reach, 0) : channel + reach + 1] ** 2, axis=-1)
        for channel in range(maps.shape[-1])
    ]
    return maps / (1 + alpha * np.stack(sums, axis=-1)) ** beta


@pytest.mark.parametrize("constants", [(9, 0.001, 0.75), (3, 0.01, 0.5), (21, 0.002, 1.0)])
def test_output_and_gradient_equal_the_definition(constants):
    layer = ResponseNormalization(*constants)
    maps, upstream = 20 * noise(0, 1, 2, 3, 12), noise(1, 1, 2, 3, 12)
    assert_close(layer(maps), normalize(maps.astype(float), *constants))

    nudges = 1e-4 * np.eye(maps.size).reshape(-1, *maps.shape)
    change = normalize(maps + nudges, *constants) - normalize(maps - nudges, *constants)
    expected = (change * upstream).reshape(maps.size, -1).sum(1).reshape(maps.shape) / 2e-4
    assert_close(layer_gradients(layer, maps, upstream)[0], expected)


def test_large_responses_do_not_overflow_float16():
    maps = 1000 * noise(0, 1, 2, 2, 16)
    normalized = ResponseNormalization(dtype="mixed_float16")(maps)
    assert_close(normalized, normalize(maps, 9, 0.001, 0.75), tolerance=5e-3)


def test_an_even_size_is_refused():
    with pytest.raises(ValueError, match="odd"):
        ResponseNormalization(size=8)
