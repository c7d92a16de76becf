"""Merging boxes, the overview's grid, and which part of a detector answers."""

import keras
import numpy as np
import pytest
from keras import ops

from app.layers.backbones.transformer import PatchTokens, TokenNormalization, TransformerBlock
from app.layers.objects.boxes import merged, overlap
from app.layers.objects.overview import Overview, sampled
from app.layers.objects.scanner import MOST_OBJECTS
from app.layers.scan.cells import EXCLUDED
from scaleproof.detection import Detection
from tests.app.layers.backend import assert_close, noise, randomize
from tests.app.layers.cases import object_finder


def random_boxes(random, count):
    corners = random.uniform(0, 300, (count, 2))
    return np.hstack([corners, corners + random.uniform(20, 60, (count, 2))]).astype("float32")


def plain_overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def test_overlaps_are_as_defined():
    boxes = random_boxes(np.random.default_rng(0), 40)
    expected = np.array([[plain_overlap(a, b) for b in boxes] for a in boxes])
    assert_close(overlap(boxes[:, None], boxes[None]), expected)
    apart = np.array([[0, 0, 1, 1], [3, 0, 4, 1]], "float32")
    assert float(overlap(apart[0], apart[1], generalized=True)) == pytest.approx(-0.5, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_merging_keeps_the_boxes_that_greedy_suppression_keeps(seed):
    boxes, kept = random_boxes(np.random.default_rng(seed), 150), []
    for at, box in enumerate(boxes):
        if all(plain_overlap(box, boxes[other]) <= 0.45 for other in kept):
            kept.append(at)
    scores, numbers = np.linspace(3, -2, 150, dtype="float32"), np.arange(150, dtype="float32")
    found = ops.convert_to_numpy(
        merged(*map(ops.array, (scores, boxes, numbers[:, None])), 200, 0.45)
    )[0]
    assert len(kept) < 150
    assert found[found[:, 0] > EXCLUDED, 5].tolist() == kept


def test_agreeing_boxes_are_averaged_by_their_probabilities():
    boxes = ops.array([[0, 0, 20, 20], [2, 0, 22, 20], [7, 0, 27, 20]], "float32")
    found = merged(ops.array([0.0, 0.0, -1.0]), boxes, ops.zeros((3, 1)), 1, 0.45)
    assert_close(found[0, 0, 1:5], np.array([1, 0, 21, 20]))


def test_sampling_a_ramp_gives_the_places():
    ramp = np.dstack(np.meshgrid((np.arange(20) + 0.5) / 20, (np.arange(10) + 0.5) / 10))
    x, y = np.array([0.2, 0.5, 0.75], "float32"), np.array([0.4, 0.6], "float32")
    found = sampled(*(ops.array(each, "float32") for each in (ramp[None], x, y, [0.1, 0.1])))
    assert_close(found[0], np.dstack(np.meshgrid(x, y)), tolerance=1e-3)


@pytest.fixture(scope="module")
def reader_and_overview():
    pixels = keras.Input((12, 12, 3))
    x = (patches := PatchTokens((4, 4), 8, 1))(pixels)
    outputs = [x := TransformerBlock(2, 8, 1e-6)(x) for _ in range(4)]
    norm = TokenNormalization(1e-6, name="norm")
    both = keras.layers.Concatenate()([norm(outputs[2]), norm(x)])
    reader = keras.Sequential(
        [keras.Input((12, 12, 3)), keras.Model(pixels, both, name="backbone")]
    )
    randomize(reader)
    overview = Overview(4, 3, 8, 1, (0.01,) * 3, (-1.0,) * 3, components=4)
    overview.patches.set_weights(patches.get_weights())
    return reader, overview


def test_at_its_own_size_the_overview_gives_the_transformers_tokens(reader_and_overview):
    reader, overview = reader_and_overview
    images = np.random.default_rng(0).integers(0, 256, (2, 12, 12, 3)).astype("float32")
    expected = ops.reshape(reader(images * 0.01 - 1)[:, 1:], (2, 3, 3, 16))
    assert_close(overview.tokens(ops.array(images), reader), expected, tolerance=1e-4)


@pytest.mark.parametrize(
    ("size", "grid"), [((1, 1), (1, 1)), ((20, 41), (5, 10)), ((600, 1000), (30, 50))]
)
def test_the_grid_keeps_the_proportions_up_to_its_limit(reader_and_overview, size, grid):
    reader, overview = reader_and_overview
    assert tuple(overview.tokens(ops.zeros((1, *size, 3)), reader).shape) == (1, *grid, 16)


@pytest.mark.parametrize(
    ("sides", "expected"),
    [((400, 400), True), ((401, 300), False), ((340, 200), False), ((170, 100), True)],
)
def test_a_small_image_is_a_close_up_unless_it_is_a_reduced_photo(sides, expected):
    assert Detection(0.5, 400, photo_aspect=1.7).is_close_up(*sides) == expected


def test_a_box_behind_one_without_area_is_read_whatever_else_is_in_the_batch(monkeypatch):
    finder, is_found = object_finder(), np.zeros((2, MOST_OBJECTS, 1), "float32")
    is_found[0, [0, 2]] = is_found[1, :3] = 1
    found = {"boxes": is_found * [2, 2, 12, 12], "logits": is_found * [1, 0, 0]}
    found["is_found"] = is_found

    def scan(images, context=None):
        return {name: ops.array(each[: len(images)], "float32") for name, each in found.items()}

    monkeypatch.setattr(finder.scanner, "call", scan)
    images = noise(0, 2, 16, 20, 3)
    assert_close(finder(images[:1])["probabilities"], finder(images)["probabilities"][:1])
