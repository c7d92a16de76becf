import itertools

import numpy as np
import pytest

from app.layers import Maxout
from tests.app.layers.backend import assert_close, layer_gradients, noise


def reference(maps, pieces, size, stride):
    def starts(side):
        return range(0, max(side - size, 0) + stride, stride)

    units = np.max(np.split(maps, pieces, axis=-1), axis=0)
    rows = [
        [units[:, y : y + size, x : x + size].max((1, 2)) for x in starts(maps.shape[2])]
        for y in starts(maps.shape[1])
    ]
    return np.transpose(rows, (2, 0, 1, 3))


@pytest.mark.parametrize(
    ("pieces", "window", "sides"),
    list(itertools.product((1, 3), ((1, 1), (2, 2), (4, 2), (3, 3)), ((9, 8), (2, 7)))),
)
def test_it_equals_the_definition_even_below_zero(pieces, window, sides):
    maps = noise(0, 2, *sides, 6) - 10
    assert_close(Maxout(pieces, *window)(maps), reference(maps, pieces, *window), tolerance=0)


def test_vectors_are_pooled_over_their_pieces_and_only_the_winner_learns():
    vector, layer = np.array([[1, 5, 4, 2, 3, 0]], "float32"), Maxout(3)
    assert_close(layer(vector), np.array([[4, 5]]))
    (gradient,) = layer_gradients(layer, vector, np.array([[7, 8]], "float32"))
    assert_close(gradient, np.array([[0, 8, 7, 0, 0, 0]]))


def test_shapes_and_strides_that_would_drop_values_are_refused():
    with pytest.raises(ValueError, match="multiple of 2"):
        Maxout(2)(noise(0, 1, 4, 4, 3))
    with pytest.raises(ValueError, match="at most `pool_size`"):
        Maxout(2, pool_size=2, strides=3)
