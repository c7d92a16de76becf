import keras
import numpy as np
import pytest

from app.layers import StackedFiltersConv
from tests.app.layers import references
from tests.app.layers.backend import assert_close, layer_gradients, noise, randomize

# Input size, arguments, and each stack's (kernel, stride, padding), worked out by hand.
PYRAMIDS = {
    "paper": ((32, 32), {}, [((25, 25), 1, (0, 0)), ((17, 17), 1, (0, 0)), ((3, 3), 1, (1, 1))]),
    "uneven": ((10, 13), {"factors": (3, 1)}, [((7, 9), 1, (0, 0)), ((3, 3), 1, (1, 1))]),
    "padded": (
        (12, 8),
        {"factors": (1, 2), "kernel_sizes": (5, (9, 9))},
        [((5, 5), 1, (2, 2)), ((9, 9), 1, (1, 2))],
    ),
    "strided": (
        (16, 12),
        {"factors": (4, 2), "kernel_sizes": (None, 5), "strides": 2},
        [((10, 8), 2, (0, 0)), ((5, 5), 2, (2, 2))],
    ),
    "factor past the size": ((5, 6), {"factors": (10**6,)}, [((5, 6), 1, (0, 0))]),
    "long rows": ((4, 300), {"factors": (2,)}, [((3, 151), 1, (0, 0))]),
}


@pytest.mark.parametrize(
    ("gradient", "interpolation"),
    [("signed_max", "bilinear"), ("max", "nearest"), ("exact", "bicubic")],
)
@pytest.mark.parametrize("pyramid", PYRAMIDS)
def test_outputs_and_gradients_equal_the_definition(pyramid, gradient, interpolation):
    size, arguments, stacks = PYRAMIDS[pyramid]
    layer = StackedFiltersConv(2, gradient=gradient, interpolation=interpolation, **arguments)
    images, upstream = noise(0, 2, *size, 3), noise(1, 2, *size, 2 * len(stacks))
    layer.build(images.shape)
    weights = randomize(layer)

    outputs, to_images, to_weights = [], 0, []
    for index, (factor, (shape, stride, pads)) in enumerate(
        zip(layer.factors, stacks, strict=True)
    ):
        kernel, bias = weights[2 * index : 2 * index + 2]
        assert kernel.shape == (*shape, 3, 2)
        layout = (stride, stride), [(pad, pad) for pad in pads]
        down, across = (references.upscaling_matrix(side, factor, interpolation) for side in size)
        maps = references.correlate(images, kernel, *layout) + bias
        outputs.append(np.einsum("yi,xj,nijf->nyxf", down, across, maps, optimize=True))
        own = upstream[..., 2 * index : 2 * index + 2]
        if gradient == "exact":
            small = np.einsum("yi,xj,nyxf->nijf", down, across, own, optimize=True)
        else:
            small = references.pool_gradient(own, factor, gradient)
        to_input, to_kernel = references.correlate_backward(images, kernel, *layout, small)
        to_images += to_input
        to_weights += [to_kernel, small.sum((0, 1, 2))]

    assert_close(layer(images), np.concatenate(outputs, axis=-1))
    actual = layer_gradients(layer, images, upstream)
    for ours, expected in zip(actual, [to_images, *to_weights], strict=True):
        assert_close(ours, expected)


def test_bilinear_upscaling_is_the_stock_one():
    layer = StackedFiltersConv(2, factors=(4,))
    images = noise(0, 1, 16, 24, 1)
    upscaled = layer(images)
    (maps,) = layer.stack_maps(keras.ops.convert_to_tensor(images))
    assert_close(upscaled, keras.layers.UpSampling2D(4, interpolation="bilinear")(maps))


def test_the_activation_follows_the_upscaling():
    linear, rectified = StackedFiltersConv(), StackedFiltersConv(activation="relu")
    images = noise(0, 1, 8, 8, 1)
    expected = keras.ops.relu(linear(images))
    rectified.build(images.shape)
    rectified.set_weights(linear.get_weights())
    assert_close(rectified(images), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel_sizes": (24, 17, 3)}, "kernel of 24 .* Kernel sizes that fit: 25, 27, 29, 31"),
        ({"kernel_sizes": (25, 17, 4)}, "Kernel sizes that fit: 1, 3, 5"),
        ({"strides": 4}, "smaller stride"),
        ({"kernel_sizes": (25, 17)}, "one entry for each"),
        ({"factors": ()}, "at least one"),
        ({"factors": (2.5,)}, "2.5"),
        ({"filters": 0}, "`filters`"),
        ({"gradient": "mean"}, "signed_max, max, exact.*'mean'"),
        ({"interpolation": "lanczos"}, "'lanczos'"),
    ],
)
def test_wrong_arguments_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        StackedFiltersConv(**arguments).build((None, 32, 32, 3))


def test_the_input_size_is_fixed_at_build_time():
    with pytest.raises(ValueError, match="known height"):
        StackedFiltersConv()(keras.Input((None, None, 3)))
    layer = StackedFiltersConv()
    layer.build((None, 8, 8, 1))
    with pytest.raises(ValueError, match="expected shape"):
        layer(noise(0, 1, 16, 4, 1))
