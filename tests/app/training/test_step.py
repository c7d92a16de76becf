"""The compiled step against the textbook updates, in NumPy, on a linear classifier."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

from app.layers import FastConv
from app.layers.head import Head
from app.layers.looks.attention_pooling import AttentionPooling
from app.layers.looks.closer_look import CloserLook
from app.layers.looks.feature_scouts import BoxScout
from app.models import ImageClassifier
from app.recipes import Schedule
from app.training import TrainingStep
from app.training.optimizers import AdamW, LossScale, Muon, orthogonalised
from app.training.ridge import balanced_weights
from tests.parts import stacked_classifier

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(6, 2, 2, 1)).astype(np.float32)
LABELS = np.array([0, 0, 0, 1, 1, 2])
START = [RANDOM.normal(size=(4, 3)), RANDOM.normal(size=3)]
RATES = (0.1, 0.05, 0.02)


def linear_model(**options):
    model = stacked_classifier((2, 2, 1), keras.layers.Flatten(), keras.layers.Dense(3, **options))
    model.set_weights(START)
    return model


def gradients(kernel, bias):
    features = IMAGES.reshape(6, 4)
    error = (softmax(features @ kernel + bias, axis=1) - np.eye(3)[LABELS]) / 6
    return features.T @ error, error.sum(0)


def take(step, rates=RATES, images=IMAGES):
    return [
        step.one({"image": images, "label": LABELS}, tf.constant(rate)).numpy() for rate in rates
    ]


def assert_weights(model, expected, atol=1e-5):
    for found, wanted in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=atol)


def sgd_reference(decay):
    weights, totals = list(START), [0, 0]
    for rate in RATES:
        for index, gradient in enumerate(gradients(*weights)):
            totals[index] = 0.9 * totals[index] + gradient + decay * weights[index]
            weights[index] = weights[index] - rate * totals[index]
    return weights


@pytest.mark.parametrize("xla", [False, True])
def test_sgd_adds_decay_to_the_gradient_before_momentum(xla):
    model = linear_model()
    take(TrainingStep(model, Schedule(batch_size=6, optimizer="sgd", weight_decay=0.3), xla=xla))
    assert_weights(model, sgd_reference(0.3))


def test_adamw_equals_keras_with_the_bias_spared():
    model, twin = linear_model(), linear_model()
    take(TrainingStep(model, Schedule(batch_size=6, weight_decay=0.3, momentum=0.8)))
    optimizer = keras.optimizers.AdamW(weight_decay=0.3, beta_1=0.8)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    for rate in RATES:
        optimizer.learning_rate = rate
        steps = [tf.constant(each, tf.float32) for each in gradients(*twin.get_weights())]
        optimizer.apply(steps, twin.trainable_variables)
    assert_weights(model, twin.get_weights())


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(1).normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(10, 1, 8) @ right
    sizes = left.T @ orthogonalised(tf.constant(matrix, tf.float32)).numpy() @ right.T
    np.testing.assert_allclose(sizes, np.eye(8), atol=0.35)
    np.testing.assert_allclose(sizes, np.diag(np.diag(sizes)), atol=1e-4)
    assert not orthogonalised(tf.zeros(shape)).numpy().any()


def test_muon_orthogonalises_a_convolutions_momentum_and_leaves_the_rest_to_adamw():
    schedule = Schedule(optimizer="muon", weight_decay=0.3, momentum=0.8)
    random = np.random.default_rng(2)
    kernel, dense = (np.float32(random.normal(size=shape)) for shape in ((3, 3, 2, 4), (4, 3)))
    weights, alone = [keras.Variable(kernel), keras.Variable(dense)], keras.Variable(dense)
    muon, adamw, total = Muon(weights, schedule), AdamW([alone], schedule), 0
    for rate in RATES:
        slopes = [tf.constant(random.normal(size=each.shape), tf.float32) for each in weights]
        muon.apply(slopes, [tf.constant(rate)] * 2)
        adamw.apply(slopes[1:], [tf.constant(rate)])
        total = 0.8 * total + slopes[0]
        step = orthogonalised(tf.reshape(slopes[0] + 0.8 * total, (18, 4))).numpy()
        kernel = kernel * (1 - 0.3 * rate) - rate * 0.2 * 18**0.5 * step.reshape(kernel.shape)
    np.testing.assert_allclose(weights[0], kernel, atol=1e-5)
    np.testing.assert_array_equal(weights[1], alone)


def test_loss_has_smoothing_class_weights_and_penalties():
    weights = balanced_weights([3, 2, 1])
    model = linear_model(kernel_regularizer=keras.regularizers.L2(0.01))
    step = TrainingStep(model, Schedule(batch_size=6, label_smoothing=0.3), class_weights=weights)
    logits = IMAGES.reshape(6, 4) @ START[0] + START[1]
    each = -((0.7 * np.eye(3)[LABELS] + 0.1) * log_softmax(logits, axis=1)).sum(1)
    balanced = np.mean([each[label == LABELS].mean() for label in range(3)])
    expected = [balanced + 0.01 * (START[0] ** 2).sum(), (logits.argmax(1) == LABELS).mean()]
    np.testing.assert_allclose(take(step, [0.1])[0], expected, rtol=1e-5)


def test_convolutions_take_their_share_of_the_rate_and_the_momentum_can_change():
    def changes(convolution_rate, momentum):
        keras.utils.set_random_seed(0)
        layers = FastConv(2, 2), keras.layers.Flatten(), keras.layers.Dense(3)
        model = stacked_classifier((2, 2, 1), *layers)
        before = model.get_weights()
        schedule = Schedule(batch_size=6, optimizer="sgd", convolution_rate=convolution_rate)
        step = TrainingStep(model, schedule)
        take(step, [0.0])
        step.set_momentum(momentum)
        take(step, [0.1])
        return [after - start for after, start in zip(model.get_weights(), before, strict=True)]

    pairs = zip(changes(0.25, 0.5), changes(1, 0), (0.25, 0.25, 1, 1), strict=True)
    for found, plain, share in pairs:
        np.testing.assert_allclose(found, 1.5 * share * plain, atol=1e-6)


@pytest.mark.parametrize(
    ("on_features", "weights", "moments"),
    [
        (True, "pooling logits scout", "pooling scout logits"),
        (False, "reader pooling scout logits", "reader pooling scout logits"),
    ],
)
def test_the_state_keeps_the_order_of_released_checkpoints(on_features, weights, moments):
    parts = {
        "reader": keras.Sequential([keras.Input((2, 2, 1)), keras.layers.Dense(7)]),
        "pooling": AttentionPooling((2, 2), (2,)),
        "scout": BoxScout((2, 2), (3,)),
        "logits": keras.layers.Dense(4),
    }
    parts["reader"].add(keras.layers.Reshape((4, 7)))
    parts["scout"].build((None, 4, 7))
    head = Head(parts["logits"], parts["pooling"])
    model = ImageClassifier(parts["reader"], head, None, parts["scout"], CloserLook(), 0.5)

    def shapes(names):
        return [tuple(each.shape) for name in names.split() for each in parts[name].weights]

    state = TrainingStep(model, Schedule(), on_features=on_features).variables
    assert [tuple(each.shape) for each in state] == [*shapes(weights), (), *shapes(moments) * 2]


def test_constraints_hold_after_a_step():
    model = linear_model(kernel_constraint=keras.constraints.MaxNorm(0.2))
    take(TrainingStep(model, Schedule(batch_size=6)), [0.1])
    np.testing.assert_allclose(np.linalg.norm(model.get_weights()[0], axis=0), 0.2, rtol=1e-4)


def test_many_steps_equal_single_ones_and_stop_at_a_loss_that_is_not_finite():
    looped, single = linear_model(), linear_model()
    scores = take(TrainingStep(single, Schedule(batch_size=6)))
    step = TrainingStep(looped, Schedule(batch_size=6))
    images = np.stack([IMAGES] * 3 + [IMAGES * np.nan, IMAGES + 1])
    batches = iter(tf.data.Dataset.from_tensor_slices({"image": images, "label": [LABELS] * 5}))
    totals = step.many(batches, tf.constant(RATES), tf.zeros(2, tf.float64))
    np.testing.assert_allclose(totals, np.sum(scores, axis=0), rtol=1e-6)
    assert_weights(looped, single.get_weights(), atol=1e-6)

    assert np.isnan(step.many(batches, tf.constant(RATES), totals)[0])
    np.testing.assert_array_equal(next(batches)["image"], images[-1])


def test_float16_skips_steps_that_overflow_and_then_follows_float32(monkeypatch):
    monkeypatch.setattr(LossScale, "INITIAL", 2.0**19)
    model = linear_model(dtype="mixed_float16")
    step = TrainingStep(model, Schedule(batch_size=6, optimizer="sgd", weight_decay=0))
    factor = step.variables[-2]
    take(step, [0.1])
    assert factor.numpy() == 2**18
    assert_weights(model, START)

    factor.assign(2.0**10)
    take(step)
    assert_weights(model, sgd_reference(0), atol=1e-3)


def test_the_loss_scale_doubles_after_a_run_of_good_steps(monkeypatch):
    monkeypatch.setattr(LossScale, "STEPS_TO_GROW", 2)
    scale, factors = LossScale(), []
    for gradient in (1.0, np.inf, 1.0, 1.0, 1.0):
        scale.apply_if_finite([tf.constant(gradient)], lambda _: None)
        factors.append(scale.factor.numpy() / LossScale.INITIAL)
    assert factors == [1, 0.5, 0.5, 1, 1]
