"""The scan's layers against Pillow and NumPy."""

import keras
import numpy as np
import pytest
from keras import ops
from PIL import Image
from scipy.special import softmax

from app.layers.embedding import PrototypeBank
from app.layers.scan.cells import CELL_CENTRE, STRIDE
from app.layers.scan.classifier import ScanningClassifier
from app.layers.scan.pyramid import Pyramid
from app.layers.scan.scanner import USUAL_SIDE, Scanner
from app.layers.scan.windows import FLOOR, ContrastNormalization, ScanWindows, WindowPooling
from app.models.loading import load_trained
from tests.app.layers.backend import assert_close, noise, randomize
from tests.app.layers.cases import CASES


def pixels(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def as_numpy(outputs):
    return keras.tree.map_structure(ops.convert_to_numpy, outputs)


def planes(image):
    return [Image.fromarray(plane.astype("float32")) for plane in image.transpose(2, 0, 1)]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_crop_is_pillows_bicubic_resize_of_the_coarsest_level_with_enough_detail(channels):
    random, images, size = np.random.default_rng(channels), pixels(0, 2, 203, 257, channels), 8
    sides = np.array([[3, 9, 15], [17, 40, 70]]) * random.uniform(1, 1.05, (2, 3))
    squares = np.dstack([random.uniform(80, 120, (2, 3, 2)), sides]).astype("float32")
    found = as_numpy(Pyramid(ops.array(images)).crops(ops.array(squares), size))
    for crop, image, square in zip(found, images.repeat(3, 0), squares.reshape(-1, 3), strict=True):
        factor = 2 ** max(int(np.log2(square[2] / size)), 0)
        x, y, side = (square / factor).tolist()
        box = (x - side / 2, y - side / 2, x + side / 2, y + side / 2)
        levels = (plane.reduce(factor) for plane in planes(image))
        expected = np.dstack([each.resize((size, size), Image.BICUBIC, box) for each in levels])
        np.testing.assert_allclose(crop, expected, atol=0.8)  # the levels are rounded to bytes


def test_a_crop_repeats_the_edges():
    image, squares = pixels(0, 1, 5, 7, 3), np.float32([[[4, 2, 12], [-90, 400, 12]]])
    around, outside = as_numpy(Pyramid(ops.array(image)).crops(ops.array(squares), 12))
    assert_close(around, np.pad(image[0], ((4, 3), (2, 3), (0, 0)), "edge"))
    assert_close(outside, np.broadcast_to(image[0, -1, 0], outside.shape))


def test_each_window_is_the_middle_of_its_crop():
    image, squares = pixels(0, 1, 40, 50, 3), np.float32([[[30, 20, 8], [12, 25, 8], [9, 9, 8]]])
    windows = as_numpy(ScanWindows(2, 2.0, 16, 8, (0.5, 1.0))(image, squares))
    crops = np.stack([image[0, 12:28, 22:38], image[0, 17:33, 4:20]])
    assert_close(windows[0::2], crops[:, 4:12, 4:12])
    assert_close(windows[1::2], crops.reshape(2, 8, 2, 8, 2, 3).mean((2, 4)))


def test_contrast_normalization_ignores_brightness_and_leaves_a_blank_window_finite():
    layer, windows = ContrastNormalization(), np.float32(pixels(0, 2, 8, 8, 3) // 2)
    assert_close(layer(windows + 100), layer(windows), tolerance=1e-4)
    assert np.std(as_numpy(layer(windows))) == pytest.approx(1, abs=0.2)
    np.testing.assert_allclose(as_numpy(layer(0 * windows + 255)), 0, atol=1e-3)


def random_scanner(count):
    """A cell sees its neighbours, so a strip without its overlap would give other features."""
    images = keras.Input((None, None, 3))
    fine = keras.layers.Conv2D(2, 8, 8, "valid")(ops.pad(images, [(0, 0), (0, 7), (0, 7), (0, 0)]))
    coarse = keras.layers.Conv2D(3, 2, 2)(ops.pad(fine, [(0, 0), (0, 1), (0, 1), (0, 0)]))
    maps = [fine / 999, keras.layers.Conv2D(3, 5, padding="same")(coarse) / 999]
    randomize(scanner := Scanner(keras.Model(images, maps), templates=3, hidden=8, count=count))
    return scanner


def test_a_scan_in_strips_finds_what_one_pass_finds(monkeypatch):
    scanner, images = random_scanner(count=6), ops.array(pixels(0, 2, 421, 70, 3))
    heights, features = [], scanner.features
    monkeypatch.setattr(scanner, "features", lambda x: heights.append(x.shape[1]) or features(x))
    whole = as_numpy(scanner.best_cells(images, scanner.votes, 150, 7))
    assert set(heights) == {421, 211, 106, 53}
    monkeypatch.setattr("app.layers.scan.cells._STRIP_PIXELS", 1)
    heights.clear()
    np.testing.assert_allclose(scanner.best_cells(images, scanner.votes, 150, 7), whole, atol=2e-3)
    assert max(heights) == 224


def test_each_photo_of_a_batch_is_scanned_alone():
    scanner, images = random_scanner(count=3), pixels(1, 2, 53, 70, 3)
    together, alone = as_numpy([scanner(images), scanner(images[1:])])
    for name, values in alone.items():
        assert_close(together[name][1:], values, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_suppression_is_the_greedy_one_and_agreeing_votes_are_averaged(seed, monkeypatch):
    random, scanner = np.random.default_rng(seed), random_scanner(count=6)
    objects = np.c_[random.uniform(0, 300, (12, 2)), random.uniform(2.5, 4.5, 12)]
    votes = objects[random.integers(12, size=48)] + random.normal(0, (5, 5, 0.2), (48, 3))
    scores, weights = np.sort(random.normal(size=48))[::-1], random.uniform(0.1, 1, 48)
    cells = np.c_[scores, weights, votes, random.random((48, 3))].astype("float32")
    monkeypatch.setattr(scanner, "best_cells", lambda *_: ops.array(cells[None]))
    found = as_numpy(scanner(pixels(0, 1, 8, 8, 3)))

    def distance(first, second):
        (x, y, log_ratio), side = np.abs(first - second), np.exp(max(first[2], second[2]))
        return max(x / side, y / side, log_ratio / 2)

    kept = []
    for at, vote in enumerate(votes):
        if all(distance(vote, votes[better]) >= 0.5 for better in kept):
            kept.append(at)
    assert kept[:6] != list(range(6))
    for rank, at in enumerate(kept[:6]):
        agrees = np.array([distance(votes[at], vote) < 0.2 for vote in votes])
        x, y, log_side = np.average(votes, 0, weights * agrees)
        assert found["squares"][0, rank] == pytest.approx([x, y, np.exp(log_side)], rel=1e-4)
    assert_close(found["scores"][0], scores[kept[:6]])
    assert_close(found["responses"][0], cells[kept[:6], 5:])


@pytest.mark.parametrize("octave", range(5))
def test_an_object_is_found_at_every_octave_and_place(octave, monkeypatch):
    """Only a cell whose upper left and lower right quarters alone are bright gets the top score."""
    monkeypatch.setattr("app.layers.scan.cells._STRIP_PIXELS", 1)
    images = keras.Input((None, None, 1))
    maps = [keras.layers.AveragePooling2D(size, padding="same")(images) for size in (8, 16)]
    scanner = Scanner(keras.Model(images, maps), templates=1, hidden=1, count=2)
    for weight in scanner.weights:
        weight.assign(np.zeros(weight.shape))
    scanner.project.kernel.assign(np.outer([1, -1, -1, 1, 0], [0, 1 / 510]))

    factor, (height, width) = 2**octave, (768, 512)
    side, photo = STRIDE * factor, np.zeros((1, height, width, 1), np.uint8)
    left, top = np.random.default_rng(octave).integers((width // side, height // side)) * side
    quarters = np.kron(np.eye(2), np.full((side // 2, side // 2), 255))
    photo[0, top : top + side, left : left + side, 0] = quarters
    found = as_numpy(scanner(photo))
    centre = [corner + CELL_CENTRE * factor for corner in (left, top)]
    assert found["squares"][0, 0] == pytest.approx([*centre, USUAL_SIDE * factor], rel=1e-4)
    assert found["responses"][0, 0, 0] == pytest.approx(1)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("without_object", [None, 0, 2])
def test_pooling_is_the_log_of_each_classs_evidence(counts, without_object):
    logits, scores = 2 * noise(0, 5, 6, 4), 3 * noise(1, 5, 6)
    found = WindowPooling(0.5, counts, without_object, 0.4, 2.0)(logits, scores)
    gain = 0.1 if counts else 0.35
    lowered = logits + gain * np.minimum(scores - 0.5, 0)[..., None] * [0, 1, 1, 1]
    each = softmax(lowered, axis=-1)[..., 1:]
    evidence = np.sqrt(each).sum(1) if counts else each.max(1)
    if without_object is not None:
        evidence[:, without_object], each[..., without_object] = 0.4, 0
    assert_close(found["logits"], np.log(evidence + FLOOR) / 2)
    assert_close(found["window_probabilities"], each)


@pytest.fixture(scope="module")
def model():
    parts = CASES[ScanningClassifier].arguments
    parts = {name: each() if callable(each) else each for name, each in parts.items()}
    randomize(model := ScanningClassifier(**parts | {"windows": ScanWindows(2, 1.5, 8, 4)}))
    return model


def test_the_box_is_the_window_that_speaks_most_for_the_answer(model):
    images = ops.array(pixels(2, 6, 64, 90, 3))
    seen, answers = as_numpy([model.look(images), model.answers(images)])
    assert_close(
        seen["logits"], seen["scan_logits"] + 0.5 * as_numpy(model.context.look(images))["logits"]
    )
    photos = np.arange(6)
    deciding = seen["window_probabilities"][photos, :, seen["logits"].argmax(1)].argmax(1)
    assert set(deciding) == {0, 1}
    x, y, side = seen["squares"][photos, deciding].T
    box = np.c_[x - side / 2, y - side / 2, x + side / 2, y + side / 2] / (90, 64, 90, 64)
    assert_close(answers["box"], box.clip(0, 1))
    assert_close(answers["scale"], side / 20)


def test_an_unfamiliar_photo_is_unknown_unless_a_window_shows_an_object(model):
    images = ops.array(pixels(2, 2, 64, 90, 3))
    answers = as_numpy(model.answers(images))
    assert "is_known" not in answers
    assert_close(np.linalg.norm(answers["embedding"], axis=1), np.ones(2))

    def is_known(threshold, usual_score):
        bank = PrototypeBank([0], [1], threshold)  # which scores every image 0
        context = model.context.replace(bank=bank, embedding_width=48)
        own = {"head": model.head.replace(temperature=1e-3), "pooling": WindowPooling(usual_score)}
        return as_numpy(model.replace(context=context, **own).answers(images))["is_known"].any()

    assert [is_known(-1, 1e9), is_known(1, 1e9), is_known(1, -1e9)] == [True, False, True]


def test_a_reader_that_the_context_shares_is_stored_once(model, tmp_path):
    reader = keras.Sequential([*model.reader.layers, keras.layers.Dense(48)])
    reader.build((None, 4, 4, 3))
    shared = model.replace(reader=reader, context=model.context.replace(reader=reader))
    shared.save(tmp_path / "model.keras")
    loaded, images = load_trained(tmp_path / "model.keras"), pixels(0, 1, 64, 90, 3)
    assert loaded.reader is loaded.context.reader
    assert_close(loaded(images), shared(images), tolerance=0)
