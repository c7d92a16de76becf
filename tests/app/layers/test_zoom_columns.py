"""`Scout`, `ZoomColumns` and `RandomPlacement`, which work together."""

import keras
import numpy as np
import pytest
from keras import ops
from PIL import Image

from app.layers import RandomPlacement, Scout, ZoomColumns
from tests.app.layers.backend import assert_close, gradients, noise

IMAGES = noise(0, 5, 24, 16, 2)
WHOLE = np.tile(np.float32([1, 0, 0]), (len(IMAGES), 1))


def as_numpy(tensors):
    return keras.tree.map_structure(ops.convert_to_numpy, tensors)


def seen_through(**options):
    return ZoomColumns(keras.layers.Identity(), **options)


@pytest.mark.parametrize("box", [(0, 0, 16, 24), (2, 9, 10, 21), (3.5, 1.25, 9.5, 10.25)])
def test_a_window_is_pillows_bicubic_resize_of_that_box(box):
    left, top, right, bottom = box
    placement = [(right - left) / 16, (top + bottom) / 48 - 0.5, (left + right) / 32 - 0.5]
    found = seen_through(zooms=(1,))(IMAGES[:1, ..., :1], np.float32([placement]))
    expected = Image.fromarray(IMAGES[0, ..., 0]).resize((16, 24), Image.BICUBIC, box)
    assert_close(found[0, ..., 0], np.array(expected))


def test_a_window_twice_as_large_is_antialiased_and_filled_with_the_mean():
    found = as_numpy(seen_through(zooms=(0.5,))(IMAGES))[0, ..., 0]
    expected = Image.fromarray(IMAGES[0, ..., 0]).resize((8, 12), Image.BICUBIC)
    assert_close(found[6:18, 4:12], np.array(expected))
    np.testing.assert_allclose(found[:6], IMAGES[0, ..., 0].mean(), atol=1e-6)


def test_a_prediction_is_the_mean_of_the_columns_with_every_second_one_flipped():
    placements = np.float32([[0.5 + 0.2 * at, 0.1, -0.05 * at] for at in range(len(IMAGES))])
    classifier = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3, "tanh")])
    found = ZoomColumns(classifier, (0.8, 1, 1.25), flip=True)(IMAGES, placements)
    single = seen_through(zooms=(1,))
    views = [as_numpy(single(IMAGES, placements * [1 / zoom, 1, 1])) for zoom in (0.8, 1, 1.25)]
    views[1] = views[1][:, :, ::-1].copy()
    assert_close(found, np.mean([as_numpy(classifier(view)) for view in views], axis=0))


def test_in_training_each_image_takes_one_of_the_columns():
    layer = seen_through(zooms=(1, 1, 2), flip=True, shift=0, seed=0)
    drawn = as_numpy(layer(np.repeat(IMAGES[:1], 90, axis=0), training=True))
    columns = [IMAGES[0], IMAGES[0, :, ::-1], as_numpy(seen_through(zooms=(2,))(IMAGES))[0]]
    counts = [(np.abs(drawn - column).max((1, 2, 3)) < 1e-4).sum() for column in columns]
    assert sum(counts) == 90
    assert min(counts) > 15


def test_in_training_a_window_moves_by_up_to_its_shift():
    ramp = np.broadcast_to(np.arange(16, dtype="float32")[:, None], (100, 24, 16, 1)).copy()
    half = np.tile(np.float32([0.5, 0, 0]), (100, 1))
    drawn = seen_through(zooms=(1,), shift=0.25, seed=0)(ramp, half, training=True)
    moved = as_numpy(drawn).mean((1, 2, 3)) - 7.5
    assert -2 <= moved.min() < -1.8 < 1.8 < moved.max() <= 2


def test_the_classifiers_gradient_does_not_reach_the_placements():
    layer = seen_through()

    def with_a_direct_path(placements):
        return ops.sum(layer(IMAGES, placements) ** 2) + ops.sum(placements)

    (gradient,) = gradients(with_a_direct_path, [WHOLE], np.float32(1))
    assert_close(gradient, np.ones_like(WHOLE))


@pytest.mark.parametrize("fill", ["black", "mirror", "colour", "clutter"])
def test_columns_undo_a_random_placement(fill):
    rows, columns = np.mgrid[:48, :40] / 12
    smooth = np.float32([np.dstack([np.sin(rows + at), np.cos(columns)]) for at in range(8)])
    placer = RandomPlacement((0.75, 0.75), [fill], off_centre=1, seed=0)
    moved, placements = placer(smooth, training=True)
    assert np.abs(as_numpy(moved) - smooth).max() > 0.5
    back = seen_through(zooms=(1,))(moved, placements)
    assert_close(back[:, 6:-6, 6:-6], smooth[:, 6:-6, 6:-6], tolerance=0.01)
    assert_close(placer(smooth)[0], smooth, tolerance=0)


def test_the_draws_have_the_shares_that_were_asked_for():
    placer = RandomPlacement((0.25, 0.5), off_centre=0.8, unzoomed=0.3, seed=0)
    zoom, down, _ = as_numpy(placer(np.ones((2000, 100, 1, 1)), training=True)[1]).T
    assert np.mean(zoom == 1) == pytest.approx(0.3, abs=0.04)
    assert np.median(zoom[zoom < 1]) == pytest.approx(0.125**0.5, abs=0.01)
    assert np.mean(np.abs(down[zoom < 1]) > 0.006) == pytest.approx(0.8, abs=0.04)
    assert (np.abs(down) <= (1 - zoom) / 2 + 1 / 400).all()  # sizes round to whole pixels


def test_the_fills_are_what_they_are_called():
    def halved(fill):
        return as_numpy(RandomPlacement((0.5, 0.5), [fill], 0, 0)(IMAGES, training=True)[0])

    other = np.roll(IMAGES, (1, -12, -8), (0, 1, 2))
    margins = [(0, 0), (6, 6), (4, 4), (0, 0)]
    inner = halved("black")[:, 6:18, 4:12]
    assert_close(halved("black"), np.pad(inner, margins))
    assert_close(halved("mirror"), np.pad(inner, margins, "symmetric"))
    assert np.isin(halved("clutter")[1, :6], IMAGES[0]).all()
    assert_close(halved("colour")[:, :6], np.broadcast_to(other[:, :1, :1], (5, 6, 16, 2)))


def test_the_scouts_error_counts_in_sizes_of_the_object():
    error = Scout.error(ops.array([[1.0, 0.1, -0.2]]), ops.array([[0.5, 0.0, 0.0]]))
    assert_close(error, np.array([np.log(2) + 0.6]))


def test_frozen_layers_stay_frozen_in_a_copy():
    images = keras.Input((8, 8, 1))
    columns = ZoomColumns(keras.layers.Dense(2), trainable=False)
    model = keras.Model(images, columns(images, Scout(trainable=False)(images)))
    for each in (model, keras.Model.from_config(model.get_config())):
        assert each.weights
        assert not each.trainable_weights


def test_a_scout_takes_large_images_without_growing():
    small, large = Scout(), Scout()
    small.build((None, 32, 32, 3))
    large.build((None, 224, 96, 3))
    assert small.count_params() == large.count_params()


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="its eager steps are slow")
@pytest.mark.slow
def test_under_fit_a_wrapped_classifier_learns_and_its_scout_finds_the_scale(tmp_path):
    keras.utils.set_random_seed(0)
    labels = np.arange(256) % 2
    halves = np.ones((256, 16, 16, 1), "float32")
    halves[labels == 0, :8] = halves[labels == 1, 8:] = 2
    classifier = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2, "softmax")])
    images = keras.Input((16, 16, 1))
    moved, truth = RandomPlacement((0.3, 1), ["black"], off_centre=1)(images)
    scout = Scout((8, 8))
    model = keras.Model(images, ZoomColumns(classifier)(moved, scout(moved, truth)))
    rate = keras.optimizers.schedules.CosineDecay(1e-2, 200)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(halves, labels, batch_size=32, epochs=25, verbose=0)

    small = np.zeros_like(halves[:2])
    small[:, 7:15, 1:9] = halves[:2, ::2, ::2]
    np.testing.assert_allclose(as_numpy(scout(small)), [[0.5, 3 / 16, -3 / 16]] * 2, atol=0.08)
    assert as_numpy(model(small)).argmax(1).tolist() == [0, 1]
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(small), model(small))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ZoomColumns(len), "Keras layer or model"),
        (lambda: seen_through(zooms=(1, 0)), "numbers above 0"),
        (lambda: seen_through(zooms=1.0), "must list"),
        (lambda: seen_through(shift=2), "from 0 to 1"),
        (lambda: RandomPlacement(zoom=(2, 1)), "smallest, largest"),
        (lambda: RandomPlacement(fills="black"), "list of at least one"),
        (lambda: RandomPlacement(fills=["white"]), "one of black"),
        (lambda: Scout(widths=()), "at least one"),
        (lambda: Scout()(keras.Input((None, None, 3))), "known height"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
