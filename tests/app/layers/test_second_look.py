"""`FirstLook`, `AttentionPooling`, both ways to find a box, and the looks at K boxes."""

import keras
import numpy as np
import pytest
from keras import ops
from PIL import Image
from scipy.special import logsumexp, softmax

from app.layers import Scout, ZoomColumns
from app.layers.earlier_formats import SecondLook
from app.layers.head import Head
from app.layers.image_classifier import ImageClassifier
from app.layers.looks.attention_pooling import AttentionPooling, BothClassifiers, Tokens
from app.layers.looks.closer_look import CloserLook, second_looks
from app.layers.looks.feature_scouts import AttentionPeak, BoxScout, cell_centres
from app.layers.looks.first_look import FirstLook
from tests.app.layers.backend import assert_close, noise, randomize

PHOTO = noise(0, 1, 60, 100, 1)
PHOTOS = noise(1, 2, 60, 100, 1)
BOXES = np.float32(
    [
        [[0.1, 0.2, 0.3, 0.5], [0.5, 0.5, 0.9, 0.7], [0.8, -0.1, 1.1, 0.3]],
        [[0.0, 0.0, 1.0, 1.0], [0.4, 0.1, 0.5, 0.3], [0.2, 0.6, 0.6, 0.9]],
    ]
)


def resized(size, box):
    return np.array(Image.fromarray(PHOTO[0, ..., 0]).resize(size, Image.BICUBIC, box))


def reader():
    images = keras.Input((12, 12, 1))
    return keras.Model(images, Tokens()(keras.layers.Conv2D(6, 3, 3)(images)))


def two_looks(locator=None, **changes):
    head = Head(BothClassifiers(3), AttentionPooling((4, 4), (5,), classes=3))
    parts = FirstLook((12, 12)), locator or AttentionPeak((4, 4)), second_looks([1], flip=True)
    model = ImageClassifier(reader(), head, *parts, closer_share=0.25).replace(**changes)
    model(PHOTO)
    randomize(model)
    return model


def logits(model, looks):
    return ops.convert_to_numpy(model.head(model.reader(looks))["logits"])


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
    seen = second_looks([1], flip=True)(*FirstLook((12, 12))(PHOTO), PHOTO, boxes[None])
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
def test_cosine_similarity_measures_the_object_that_has_most_attention(side):
    cells, attention = np.tile(np.float32([1, 0, 0]), (8, 8, 1)), np.full((8, 8), 1e-4, "float32")
    cells[1 : 1 + side, 4 : 4 + side], attention[1 : 1 + side, 4 : 4 + side] = (0, 1, 0), 1
    cells[7, 0], attention[7, 0] = (0, 0, 1), 0.1
    shares = ops.array(attention.reshape(1, 64) / attention.sum())
    box = AttentionPeak((8, 8))(ops.array(cells.reshape(1, 64, 3)), shares)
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
    model = two_looks(BoxScout((4, 4), (3,)) if taught else None)
    looks, frames = FirstLook((12, 12))(PHOTO)
    boxes = model.from_features(model.reader(looks))["boxes"]
    closer = second_looks([1], flip=True)(looks, frames, PHOTO, boxes)
    expected = softmax(0.75 * logits(model, looks) + 0.25 * logits(model, closer), axis=1)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(PHOTO), expected, 1e-4)


@pytest.mark.parametrize("context", [None, 2.0])
def test_windows_come_by_image_then_by_box_then_by_zoom(context):
    layer, first_look = CloserLook((1, 2), (False, True), context), FirstLook((12, 12), "crop")
    expected = [
        CloserLook([zoom], [mirrored], context)(*first_look(photo), photo, box[None, None])
        for photo, boxes in zip(PHOTOS[:, None], BOXES, strict=True)
        for box in boxes
        for zoom, mirrored in zip(layer.zooms, layer.mirrored, strict=True)
    ]
    assert_close(layer(*first_look(PHOTOS), PHOTOS, BOXES), ops.concatenate(expected), 1e-4)


def test_in_training_each_box_takes_one_of_its_windows():
    layer = CloserLook((1, 2), (False, True), shift=0, seed=0)
    inputs = *FirstLook((12, 12))(PHOTOS), PHOTOS, BOXES
    both = ops.convert_to_numpy(layer(*inputs)).reshape(6, 2, -1)
    drawn = ops.convert_to_numpy(layer(*inputs, training=True)).reshape(6, 1, -1)
    matches = np.abs(both - drawn).max(axis=2) < 1e-4
    assert matches.sum(axis=1).tolist() == [1] * 6
    assert matches.any(axis=0).all()


@pytest.mark.parametrize("average", ["logits", "probabilities"])
def test_the_windows_of_all_boxes_split_the_closer_share(average):
    model = two_looks(closer_look=second_looks([1, 2], flip=True), average=average)
    seen = model.look(ops.array(PHOTOS), boxes=ops.array(BOXES))
    first, closer = logits(model, seen["first_look"]), logits(model, seen["windows"])
    each = np.concatenate([first[:, None], closer.reshape(2, 6, 3)], axis=1)
    assert_close(seen["look_logits"], each)
    assert_close(seen["scale"], np.float32([0.3, 1]))  # of each image's first box
    shares = np.array([0.75, *[0.25 / 6] * 6])
    expected = softmax(shares @ each, 1) if average == "logits" else shares @ softmax(each, 2)
    assert_close(ops.softmax(seen["logits"]), expected)


@pytest.mark.parametrize(("shift", "windows"), [(None, 6), (0.1, 3)])
def test_training_on_the_windows_alone_gives_each_image_one_answer(shift, windows):
    closer_look = CloserLook((1, 2), shift=shift)
    model = two_looks(Scout((2,)), closer_look=closer_look, closer_share=1)
    seen = model.look(ops.array(PHOTOS), training=True, boxes=ops.array(BOXES))
    assert tuple(seen["look_logits"].shape) == (2, windows, 3)
    assert_close(seen["logits"], ops.mean(seen["look_logits"], axis=1))


def test_each_zoom_must_say_whether_it_is_mirrored():
    with pytest.raises(ValueError, match="one value for each zoom"):
        second_looks([1, 2], flip=True).replace(zooms=[1])


def test_a_config_from_before_the_class_map_gives_two_equal_looks():
    pooling = AttentionPooling((4, 4), classes=3)
    config = SecondLook(reader(), pooling, share=0.25, scale_power=1.2).get_config()
    del config["share"], config["scale_power"], config["pooling"]["config"]["classes"]
    layer = SecondLook.from_config(config)
    assert (layer.share, layer.scale_power, layer.pooling.classes) == (0.5, 1, 0)


def doubts_and_sides(model):
    seen = model.look(ops.array(PHOTOS))
    first = ops.convert_to_numpy(seen["look_logits"])[:, 0]
    boxes = ops.convert_to_numpy(seen["boxes"])[:, 0]
    return 1 - softmax(first, axis=1).max(1), (boxes[:, 2:] - boxes[:, :2]).max(1)


def test_the_first_look_answers_alone_only_if_it_is_sure_and_the_object_is_large():
    model = two_looks()
    (doubts, sides), always = doubts_and_sides(model), model.look(ops.array(PHOTOS))

    def answer(*skipping):
        return model.replace(skipping=skipping).look(ops.array(PHOTOS))

    alone = answer(doubts.max() + 1e-3, sides.min() - 1e-3)
    assert_close(alone["logits"], always["look_logits"][:, 0])
    assert_close(alone["embedding"], model.embed(model.reader(always["first_look"])))
    assert np.abs(ops.convert_to_numpy(alone["logits"] - always["logits"])).max() > 0.005
    for unsure_or_small in (answer(doubts.min() / 1.3, 0.01), answer(1, 1.3 * sides.max())):
        for name in ("logits", "embedding", "scale"):
            assert_close(unsure_or_small[name], always[name])
    halfway = answer(doubts[0] / 1.1, 0.01)["logits"][0]
    assert_close(halfway, (alone["logits"][0] + always["logits"][0]) / 2)
