"""What the scan and the window network learn from boxes."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, logit

from app.layers.scan.cells import CELL_CENTRE, STRIDE
from app.training.objects.fusion import fitted_fusion
from app.training.objects.scanner import detection_loss
from app.training.objects.tiles import (
    BACKGROUND,
    CELLS,
    IGNORED,
    SIDE,
    Annotations,
    Tile,
    cut_tiles,
    plan_tiles,
)
from app.training.objects.windows import labelled

TONES = np.tile(np.arange(256, dtype="uint8"), (3, 1))


def annotated(boxes, labels, size=(SIDE, SIDE)):
    return Annotations(
        np.array(size, float), np.reshape(boxes, (-1, 4)).astype(float), np.array(labels, int)
    )


def whole_tile():
    return Tile(
        np.array([0, 0, SIDE, SIDE], float), np.array([0, 0, SIDE, SIDE], float), False, TONES
    )


def taught_boxes(targets):
    """The different boxes in a tile's targets, in its pixels, each with its label."""
    along = np.arange(CELLS) * STRIDE + CELL_CENTRE
    centres = np.tile(np.dstack(np.meshgrid(along, along)), 2)[:, :, None]
    rows = np.concatenate([targets[..., :4] + centres, targets[..., 5:]], axis=-1)
    return np.unique(rows[targets[..., 5] >= 0].round(1), axis=0)


@pytest.mark.parametrize("reduced", [1, 2])
def test_the_boxes_that_are_taught_lie_on_their_objects_in_the_pixels(reduced):
    boxes = [(40, 60, 64, 80), (90, 50, 130, 110), (300, 100, 620, 380)]
    pixels, photo = np.zeros((400, 700, 3), "uint8"), annotated(boxes, [0, 1, 2], (700, 400))
    for channel, (left, top, right, bottom) in enumerate(boxes):
        pixels[top:bottom, left:right, channel] = 255
    (tiles,), seen = plan_tiles([photo], 60, 1, True, np.random.default_rng(0)), set()
    cut = np.array([*cut_tiles(tiles, pixels[::reduced, ::reduced], photo.size)], int)
    for tile, image in zip(tiles, cut, strict=True):
        for *box, label in taught_boxes(tile.targets(photo)):
            rows, columns = np.nonzero(image[..., int(label)] - image.min(-1) > 90)
            shown = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert shown == pytest.approx(box, abs=2.5)
            seen.add((label, tile.mirrored))
    assert len(seen) == 6


def test_every_box_of_a_tile_is_taught_and_the_rest_is_background():
    boxes = [(10, 10, 22, 22), (24, 10, 36, 22), (100, 100, 200, 180), (120, 110, 190, 200)]
    targets = whole_tile().targets(annotated(boxes, [0, 0, 1, 2]))
    assert taught_boxes(targets)[:, :4].tolist() == [list(box) for box in boxes]
    assert (targets[3:6, ..., 5] == BACKGROUND).all()


def test_a_crowd_is_neither_object_nor_background():
    targets = whole_tile().targets(annotated([(0, 0, 128, SIDE)], [IGNORED]))
    assert (targets[:, :8, :, 5] == IGNORED).all()
    assert (targets[:, 8:, :, 5] == BACKGROUND).all()
    corners, logits = tf.constant(targets[..., :4]), np.full((CELLS, CELLS, 4, 2), -20, "float32")
    logits[:, :8] = 5
    assert detection_loss(corners, logits, targets) < 1e-6
    logits[0, 9] = 5
    assert detection_loss(corners, logits, targets) > 1


def test_the_loss_vanishes_only_at_the_targets():
    targets = whole_tile().targets(annotated([(50, 60, 90, 90)], [1]))
    logits = logit(np.stack([0 * targets[..., 4], targets[..., 4]], -1).clip(1e-6, 1 - 1e-6))
    assert detection_loss(targets[..., :4], logits, targets) < 1e-3
    assert detection_loss(targets[..., :4] + 5, logits, targets) > 0.5
    assert detection_loss(targets[..., :4], logits[..., ::-1], targets) > 0.5


def test_photos_without_objects_get_tiles_too():
    photos = [annotated([(10, 10, 40, 40)], [0]), annotated([], [])]
    _, empty = plan_tiles(photos, 100, 2, False, np.random.default_rng(0))
    assert 5 < len(empty) < 25
    assert (empty[0].targets(photos[1])[..., 5] == BACKGROUND).all()


def test_a_proposal_takes_the_label_of_the_box_that_it_overlaps_by_half():
    photo = annotated([(0, 0, 20, 20), (100, 100, 200, 200)], [3, IGNORED])
    proposals = np.array([(2, 0, 22, 20), (10, 0, 30, 20), (140, 140, 160, 160)], float)
    assert labelled(proposals, photo)[0].tolist() == [3, BACKGROUND, IGNORED]
    assert labelled(proposals, annotated([], []))[0].tolist() == [BACKGROUND] * 3


@pytest.mark.parametrize("helps", [True, False])
def test_windows_are_read_only_if_that_helps_and_the_result_is_calibrated(helps):
    random = np.random.default_rng(0)
    logits, own = random.normal(size=(2, 4000, 1))
    labels = np.where(random.random(4000) < expit(2 * logits + helps * own - 1)[:, 0], 0, -1)
    fusion, probabilities = fitted_fusion(logits, expit(own), labels)
    assert (fusion[0] + fusion[1], *fusion[2:]) == pytest.approx((2, int(helps), -1), abs=0.2)
    assert bool(fusion[2]) == helps
    assert probabilities.mean() == pytest.approx(np.mean(labels == 0), abs=0.01)
