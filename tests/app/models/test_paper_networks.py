import keras
import numpy as np
import pytest

from app.layers import convolution_forms
from app.models import Task, build_model, for_inference
from app.recipes.networks import LeNet5, MaxoutNet, Sfcnn, Sicnn
from scaleproof.errors import UserError
from tests.app.layers.backend import assert_close, noise

CNN = Sicnn(column_sizes=(5,), flip=False)
CANONICAL_FILTERS = 5 * 5 * (3 + 64 + 64) * 64 + 3 * 64
UNTIED_FILTERS = 2 * (9 + 25 + 49) * (3 + 64 + 64) * 64 + 6 * 3 * 64


@pytest.mark.parametrize(
    ("network", "shape", "parameters"),
    [
        (LeNet5(), (28, 28, 1), 91_946),
        (LeNet5(), (32, 32, 3), 92_246),
        (Sfcnn(), (28, 28, 1), 98_822),
        (Sfcnn(), (32, 32, 3), 111_128),
        (CNN, (32, 32, 3), CANONICAL_FILTERS + 4 * 4 * 64 * 10 + 10),
        (Sicnn(), (32, 32, 3), CANONICAL_FILTERS + 6 * 4 * 4 * 64 * 10 + 10),
        (Sicnn(tied=False), (32, 32, 3), UNTIED_FILTERS + 6 * 4 * 4 * 64 * 10 + 10),
    ],
)
def test_parameter_counts(network, shape, parameters):
    assert build_model(network, Task(shape, 10)).count_params() == parameters


@pytest.mark.parametrize("network", [LeNet5(), Sfcnn(), CNN, Sicnn(widths=(16, 16, 16))])
def test_an_image_gets_one_answer_in_any_batch_and_when_folded(network):
    task = Task((32, 30, 3), 4, mean_image=100 + noise(1, 32, 30, 3), channel_std=np.ones(3) * 50)
    model = build_model(network, task)
    images = 100 + 50 * noise(0, 64, 32, 30, 3)
    assert convolution_forms(model, 1) != convolution_forms(model, 64)
    together = model(images)
    assert_close(keras.ops.sum(together, axis=1), np.ones(64))
    assert_close(model(images[:1]), together[:1])
    for tuned_for in (1, 64):
        assert_close(for_inference(model, tuned_for)(images), together)


def test_sicnn_subtracts_the_mean_image():
    mean = 100 + 20 * noise(0, 8, 8, 1)
    model = build_model(Sicnn(widths=(2,)), Task((8, 8, 1), 2, mean_image=mean))
    assert_close(model(mean[None]), np.full((1, 2), 0.5))


def test_maxout_has_the_published_shapes_and_its_flipped_column_shares_the_filters():
    model = build_model(MaxoutNet(flip=True, dense_units=1), Task((32, 32, 1), 10))
    convolutions = [model.reader.get_layer(f"conv_{depth}") for depth in (1, 2, 3)]
    shapes = [[column.shape[1:] for column in layer.output] for layer in convolutions]
    assert shapes == [[(33, 33, 192)] * 2, [(15, 15, 384)] * 2, [(9, 9, 384)] * 2]
    assert [layer.kernel.shape[:3] for layer in convolutions] == [
        (8, 8, 1),
        (8, 8, 96),
        (5, 5, 192),
    ]
    assert model.reader.get_layer("dense").kernel.shape == (2 * 5 * 5 * 192, 5)
    kernels = [weight for weight in model.trainable_weights if weight.ndim > 1]
    assert [round(kernel.constraint.max_value, 1) for kernel in kernels] == [0.9] + [1.9] * 4


def test_a_pyramid_that_does_not_fit_is_the_users_mistake():
    with pytest.raises(UserError, match="Kernel sizes that fit: 22, 24"):
        build_model(Sfcnn(kernel_sizes=(25, 17, 3)), Task((28, 28, 1), 10))
