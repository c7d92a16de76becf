"""`FirstLook`, `AttentionPooling`, both ways to find a box, and `SecondLook`."""

import keras
import numpy as np
import pytest
from app.layers.looks.second_look import SecondLook
from keras import ops
from PIL import Image
from scipy.special import logsumexp

from app.layers import ZoomColumns
from app.layers.looks.attention_pooling import AttentionPooling, BothClassifiers, Tokens
from app.layers.looks.feature_scouts import BoxScout, boxes_by_likeness, cell_centres
from app.layers.looks.first_look import FirstLook
from tests.app.layers.backend import assert_close, noise, randomize

PHOTO = noise(0, 1, 60, 100, 1)
WHOLE = np.float32([[0, 0, 1, 1]])


def resized(size, box):
    return np.array(Image.fromarray(PHOTO[0, ..., 0]).resize(size, Image.BICUBIC, box))


def second_look(scout=None, **options):
    images = keras.Input((12, 12, 1))
    trunk = keras.Model(images, Tokens()(keras.layers.Conv2D(6, 3, 3)(images)))
    return SecondLook(trunk, AttentionPooling((4, 4), (5,), classes=3), scout, **options)


@pytest.mark.parametrize(("fit", "box"), [("stretch", (0, 0, 100, 60)), ("crop", (20, 0, 80, 60))])
def test_a_first_look_is_pillows_resize_of_its_frame(fit, box):
    looks, frames = FirstLook((12, 12), fit)(PHOTO)
    assert_close(looks[0, ..., 0], resized((12, 12), box))
    assert_close(frames[0], np.divide(box, (100, 60, 100, 60)))


def test_a_padded_first_look_has_black_bars():
    looks, frames = FirstLook((10, 10), "pad")(PHOTO)
    assert_close(looks[0, ..., 0], np.pad(resized((10, 6), None), ((2, 2), (0, 0))))
    assert_close(frames, np.float32([[0, -1 / 3, 1, 4 / 3]]))


def test_a_small_image_is_enlarged_with_no_dark_edge():
    looks, _ = FirstLook((64, 64))(np.ones((1, 3, 5, 2), "float32"))
    assert_close(looks, np.ones((1, 64, 64, 2)))


@pytest.mark.parametrize(
    ("box", "window"),
    [
        ((40, 20, 50, 26), (35, 13, 55, 33)),  # twice the longer side, and square in pixels
        ((92, 0, 100, 10), (80, 0, 100, 20)),  # moved inside
        ((20, 10, 60, 50), (0, 0, 80, 60)),  # as far as the photo goes
        ((50, 30, 51, 31), (44.25, 24.25, 56.75, 36.75)),  # never under an eighth
    ],
)
def test_the_second_look_is_cut_from_the_original_pixels(box, window):
    boxes = np.float32([box]) / np.float32([100, 60, 100, 60])
    arguments = map(ops.convert_to_tensor, (PHOTO, WHOLE, boxes))
    seen = second_look().view(*arguments, 1.0, flip=True)
    assert_close(seen[0, ..., 0], resized((12, 12), window)[:, ::-1], 1e-4)


def test_zoom_columns_cut_from_the_original_pixels_too():
    looks, frames = FirstLook((12, 12), "crop")(PHOTO)
    columns = ZoomColumns(keras.layers.Identity(), zooms=(1,))
    seen = columns(looks, np.float32([[0.25, 0.25, 0]]), originals=PHOTO, frames=frames)
    assert_close(seen[0, ..., 0], resized((12, 12), (42.5, 37.5, 57.5, 52.5)), 1e-4)


def test_attention_starts_as_the_mean_and_keeps_the_class_token():
    tokens = noise(1, 2, 7, 4)
    features, attention = AttentionPooling((2, 3))(tokens)
    assert_close(attention, np.full((2, 6), 1 / 6))
    assert_close(features, np.hstack([tokens[:, 1:].mean(1), tokens[:, 0]]))


def test_one_cell_of_the_class_map_carries_its_class_and_draws_the_attention():
    tokens, pooling = noise(1, 1, 37, 4), AttentionPooling((6, 6), classes=2)
    tokens[0, 1 + 20] = (0, 12, 0, 0)
    pooling.build(tokens.shape)
    pooling.class_map.kernel.assign(np.eye(4, 2))
    features, attention = map(ops.convert_to_numpy, pooling(tokens))
    assert_close(features[:, :8], np.hstack([tokens[:, 1:].mean(1), tokens[:, 0]]))
    assert_close(features[:, 8:], logsumexp(tokens[:, 1:, :2], axis=1))
    assert attention[0, 20] > 0.99


def test_each_classifier_trains_alone_and_both_predict():
    keras.utils.set_random_seed(0)
    both = BothClassifiers(2, kernel_initializer="ones")
    features, mapped = np.ones((400, 3), "float32"), np.full((400, 2), 7, "float32")
    assert_close(both(features, mapped), np.full((400, 2), 5))
    rows, counts = np.unique(
        ops.convert_to_numpy(both(features, mapped, training=True)), axis=0, return_counts=True
    )
    assert rows.tolist() == [[3, 3], [7, 7]]
    assert counts.min() > 160


@pytest.mark.parametrize("side", [2, 4])
def test_likeness_measures_the_object_that_has_most_attention(side):
    cells, attention = np.tile(np.float32([1, 0, 0]), (8, 8, 1)), np.full((8, 8), 1e-4, "float32")
    cells[1 : 1 + side, 4 : 4 + side], attention[1 : 1 + side, 4 : 4 + side] = (0, 1, 0), 1
    cells[7, 0], attention[7, 0] = (0, 0, 1), 0.1
    shares = ops.array(attention.reshape(1, 64) / attention.sum())
    box = boxes_by_likeness(ops.array(cells.reshape(1, 64, 3)), shares, (8, 8))
    assert_close(box[0], np.array([4, 1, 4 + side, 1 + side]) / 8, 0.02)


def test_the_votes_with_the_least_error_give_the_true_box():
    scout, truth = BoxScout((6, 8)), np.float32([[0.5, 0.1, 0.8, 0.3]])
    offsets = np.float32([0.65, 0.2]) - cell_centres((6, 8))
    scores = -np.square(offsets / 0.07).sum(1, keepdims=True) / 2
    votes = np.hstack([scores, offsets * 4, np.tile(np.log([0.3, 0.2]), (48, 1))], dtype="f")[None]
    assert_close(scout.boxes(ops.array(votes)), truth, 1e-4)
    least = float(scout.error(ops.array(votes), ops.array(truth))[0])
    for channel in range(5):
        worse = votes + noise(channel, 1, 48, 1) * np.eye(5, dtype="f")[channel]
        assert float(scout.error(ops.array(worse), ops.array(truth))[0]) > least + 0.05


@pytest.mark.parametrize("taught", [False, True])
def test_a_prediction_is_the_mean_of_both_looks_and_survives_saving(taught, tmp_path):
    layer = second_look(BoxScout((4, 4), (3,)) if taught else None, flip=True, share=0.25)
    images = keras.Input((None, None, 1))
    model = keras.Model(images, layer(*FirstLook((12, 12))(images), images)[:2])
    randomize(model)
    first, boxes, *_ = layer.scouted(layer.trunk(FirstLook((12, 12))(PHOTO)[0]))
    closer = layer.view(ops.array(PHOTO), ops.array(WHOLE), boxes, 1.0, flip=True)
    expected = 0.75 * first + 0.25 * layer.pooling(layer.trunk(closer))[0]
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(PHOTO)[0], expected, 1e-4)


def test_a_config_from_before_the_class_map_gives_two_equal_looks():
    config = second_look(share=0.25, scale_power=1.2).get_config()
    del config["share"], config["scale_power"], config["pooling"]["config"]["classes"]
    layer = SecondLook.from_config(config)
    assert (layer.share, layer.scale_power, layer.pooling.classes) == (0.5, 1, 0)
