import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import softmax

from app.layers.head import Head
from app.layers.looks.windows import whole_frame
from app.layers.papers.column_gate import ColumnGate
from app.layers.papers.pooled_columns import ColumnWindows, PooledClassifier
from tests.app.layers.backend import assert_close, noise

IMAGES = np.abs(noise(0, 4, 16, 16, 1)) * 60 + 10
GATE_LOGITS = [0.0, 1.0, -1.0, 3.0, 2.0]


def constant_gate(logits=GATE_LOGITS, **options):
    """Its columns are 25%, 50%, 100%, 200% and 400%."""
    scores = keras.layers.Dense(len(logits), kernel_initializer="zeros")
    network = keras.Sequential([keras.Input((16, 16, 1)), keras.layers.Flatten(), scores])
    scores.bias.assign(logits)
    return ColumnGate(network, columns_per_octave=1, **options)


def classifier(gate, masked=0.0):
    reader = keras.Sequential([keras.Input((16, 16, 1)), keras.layers.Flatten()])
    parts = {"locator": gate, "closer_look": ColumnWindows(masked), "closer_share": 1.0}
    return PooledClassifier(reader, Head(keras.layers.Dense(3)), **parts)


def test_only_the_best_columns_are_read_and_the_gate_weighs_their_logits_and_scales():
    model = classifier(constant_gate(read_columns=2))
    seen, weights = model.look(ops.array(IMAGES)), softmax([3.0, 2.0])
    assert_close(seen["boxes"][0], np.array([[-0.5, -0.5, 1.5, 1.5], [-1.5, -1.5, 2.5, 2.5]]))
    assert len(seen["windows"]) == 2 * len(IMAGES)
    each = ops.convert_to_numpy(model.head(model.reader(seen["windows"]))["logits"])
    assert_close(seen["logits"], weights @ each.reshape(4, 2, 3))
    assert_close(model.answers(ops.array(IMAGES))["scale"], np.full(4, 2 ** (weights @ [1, 2])))


def test_a_column_shows_an_object_of_its_scale_at_the_training_size():
    def blob(scale):
        places = (np.arange(16) - 7.5) / (2.5 * scale)
        return np.float32(255 * np.exp(-(places[:, None] ** 2 + places**2) / 2))[None, ..., None]

    model = classifier(constant_gate([0, 9, 0, 0, 0], read_columns=1))
    assert_close(model.look(ops.array(blob(0.5)))["windows"], blob(1), tolerance=0.05)


def test_in_training_the_classifier_gets_each_image_unscaled_whatever_the_gate_prefers():
    seen = classifier(constant_gate()).look(ops.array(IMAGES), training=True)
    assert_close(seen["windows"], IMAGES, tolerance=1e-4)
    assert tuple(seen["locator_loss"].shape) == (4,)


def test_masking_blacks_out_the_border_of_its_share_of_the_training_windows():
    images, boxes = ops.ones((400, 16, 16, 1)), ops.tile(whole_frame()[None], (400, 1, 1))
    layer = ColumnWindows(masked=0.5, seed=0)
    windows = ops.convert_to_numpy(layer(images, whole_frame(), images, boxes, training=True))
    np.testing.assert_allclose(windows[:, 4:12, 4:12], 1, atol=1e-4)
    assert np.mean(windows[:, 0, 0, 0] < 0.999) == pytest.approx(0.5, abs=0.08)
    assert windows.mean((1, 2, 3)).min() == pytest.approx(0.25, abs=0.03)
    assert_close(layer(images, whole_frame(), images, boxes), images, tolerance=1e-4)


@pytest.mark.parametrize(("background", "ink"), [(0, 255), (255, 0), (90, 90)])
def test_recentred_columns_lie_on_the_object_or_else_in_the_middle(background, ink):
    image = np.full((1, 16, 16, 1), background, "float32")
    image[:, 2:6, 10:14] = ink
    boxes = constant_gate(recentre=True)(image)["boxes"][0]
    centre = [0.75, 0.25] if ink != background else [0.5, 0.5]
    assert_close((boxes[:, :2] + boxes[:, 2:]) / 2, np.array([centre] * 3), tolerance=1e-3)


@pytest.mark.parametrize(("logits", "read"), [([0.0] * 4, 1), ([0.0] * 3, 4)])
def test_a_gate_needs_a_middle_column_and_enough_to_read(logits, read):
    with pytest.raises(ValueError, match="odd number of outputs"):
        constant_gate(logits, read_columns=read)
