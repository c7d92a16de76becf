from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from pipelines.augment.surroundings import photo_extents, scene_windows, surroundings
from pipelines.examples import Content, Example, as_table
from pipelines.records.batches import TrainingBatches, ordered_batches
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import store_together
from pipelines.settings import Augmentation, DataSettings
from pipelines.sources import Source
from pipelines.views import scenes
from scaleproof.errors import UserError
from tests.scenery import photo

JITTER = Augmentation(mirror=True, zoom=(0.5, 1.5), unzoomed=0.2)


def objects(boxes, labels=0, width=400, height=300):
    rows = {"box": [*map(tuple, boxes)], "label": labels, "digest": "a"}
    return pd.DataFrame(rows | {"width": width, "height": height})


def random_boxes(count):
    random = np.random.default_rng(0)
    sides = random.uniform(4, 120, (count, 2))
    corners = random.uniform(0, 1, (count, 2)) * ((400, 300) - sides)
    return np.hstack([corners, corners + sides])


@pytest.mark.parametrize("zoom", [1.5, 1.0, 0.7, 0.5, 0.35, 0.25])
def test_a_scored_window_has_its_size_lies_in_the_photo_and_shows_the_object(zoom):
    rows = objects(random_boxes(500))
    rows = rows[scenes.why_left_out(rows) == ""]
    windows, boxes = scenes.windows(rows, zoom), scenes.boxes_of(rows)
    assert 100 < len(rows) < 300
    sides = np.tile(1.1 * scenes.longer_sides(rows)[:, None] / zoom, 2)
    np.testing.assert_allclose(windows[:, 2:] - windows[:, :2], sides, atol=0.5)
    assert (windows >= 0).all()
    assert (windows[:, 2:] <= (400, 300)).all()
    offsets = (boxes[:, :2] + boxes[:, 2:] - windows[:, :2] - windows[:, 2:]) / 2
    if zoom >= 1:
        assert np.abs(offsets).max() <= 0.5
    else:
        assert ((boxes - windows) * (1, 1, -1, -1) >= -0.5).all()
        assert (offsets / sides).std() > 0.1
    np.testing.assert_array_equal(scenes.windows(rows[::-1], zoom), windows[::-1])


def test_each_object_that_is_left_out_has_its_reason():
    middle, beside, speck = (190, 140, 210, 160), (195, 145, 215, 165), (200, 150, 206, 156)
    assert scenes.why_left_out(objects([middle, beside])).tolist() == ["", ""]
    assert scenes.why_left_out(objects([middle, beside], [0, 1]))[0] == scenes.CROWDED
    assert scenes.why_left_out(objects([middle, speck], [0, 1])).tolist() == ["", scenes.CROWDED]
    large, at_the_edge = (100, 100, 170, 170), (0, 100, 10, 130)
    assert set(scenes.why_left_out(objects([large, at_the_edge]))) == {scenes.NO_ROOM}


def test_every_object_has_a_close_up_that_holds_it():
    boxes = np.vstack([random_boxes(200), [0, 0, 400, 300]])
    windows = scenes.close_ups(objects(boxes))
    assert ((boxes - windows) * (1, 1, -1, -1) >= -0.5).all()
    assert (windows >= 0).all()
    assert (windows[:, 2:] <= (400, 300)).all()


@pytest.mark.parametrize("box", [(180, 130, 230, 160), (5, 200, 45, 260), (100, 60, 260, 200)])
def test_a_training_window_is_the_photo_where_its_placement_says(box):
    picture, rows, count = photo(0, 300, 400), objects([box]), 60
    record = surroundings({"image": np.asarray(picture), "box": np.float64(box), "size": (96, 96)})
    fields = {"image": record["image"], "box": np.float32(box)}
    fields["photo_extent"] = np.float32(photo_extents(rows)[0])
    batch = {name: tf.stack([value] * count) for name, value in fields.items()}
    draws = tf.random.stateless_uniform((7, count), (0, 0))
    cut = scene_windows(batch, (32, 32), replace(JITTER, mirror=False), draws)
    images, placements, bounds = (cut[name].numpy() for name in ("image", "placement", "bounds"))
    side, centre = 1.1 * scenes.longer_sides(rows)[0], np.add(box[:2], box[2:]) / 2
    for image, (zoom, below, beside), shares in zip(images, placements, bounds, strict=True):
        corner = centre - side / zoom * (np.array([beside, below]) + 0.5)
        window = np.r_[corner, corner + side / zoom]
        np.testing.assert_allclose(np.tile(corner, 2) + shares * side / zoom, box, atol=0.01)
        assert window.min() > -0.01
        assert (window[2:] < (400.01, 300.01)).all()
        inside = tuple(window.clip(0, (400, 300, 400, 300)))
        assert np.abs(image - picture.resize((32, 32), Image.BICUBIC, inside)).mean() < 2.5
    # As far out as the photo allows, down to a quarter.
    assert placements[:, 0].min() == pytest.approx(max(side / 300, 0.25), rel=0.1)


@pytest.fixture
def boxed(own_cache):
    """Twelve photos, each with a white square and a black one, and a count of their decodings."""
    photos, listed, loads = [], [], Counter()
    for number in range(12):
        pixels = np.array(photo(number, 200, 300))
        pixels[90:110, 40:60], pixels[90:110, 240:260] = 255, 0
        for label, left in enumerate((40, 240)):
            facts = ("", str(number), *Content.of(pixels))
            listed.append(
                Example(f"{number}#{label}", label, *facts, box=(left, 90, left + 20, 110))
            )
        photos.append(pixels)

    def load(row, channels):
        loads[row // 2] += 1
        return photos[row // 2]

    return Source("boxed", "boxed", ("white", "black"), as_table(listed), load), loads


@pytest.mark.usefixtures("own_cache")
def test_records_of_every_kind_decode_a_photo_once(boxed):
    source, loads = boxed
    data = PreparedData(source, DataSettings(), (22, 22, 3), 1.5, zooms_out=True)
    assert data.train.image_shape == (66, 66, 3)
    sets = data.scaled("test", "scenes")
    assert data.validation.count == 2
    for own in ([data.train], [data.validation], [*sets.values()]):
        store_together(own, np.arange(own[0].count))
    assert list(loads.values()) == [1] * 12
    for scale, records in sets.items():
        (batch,) = ordered_batches(records, 99).as_numpy_iterator()
        white = (batch["image"][batch["label"] == 0] > 230).all(-1).sum((1, 2))
        np.testing.assert_allclose(np.sqrt(white), min(20 * scale / 100, 22), atol=1.5)
    for records in data.scaled("test", "scenes-painted-out").values():
        (batch,) = ordered_batches(records, 99).as_numpy_iterator()
        assert 10 < batch["image"].min() <= batch["image"].max() < 245


@pytest.mark.parametrize(("close_ups", "smallest"), [(False, 0.25), (True, 0.5)])
def test_training_zooms_into_real_surroundings_unless_it_has_only_close_ups(
    boxed, close_ups, smallest
):
    data = PreparedData(boxed[0], DataSettings(close_ups=close_ups), (22, 22, 3), 1.5, True)
    fields = ("image", "label", "placement")
    batches = TrainingBatches(
        data.train, 18, (22, 22), 0, replace(JITTER, fills=("black",)), fields=fields
    )
    seen = [batch for epoch in range(8) for batch in batches.epoch(epoch).as_numpy_iterator()]
    images, labels, placements = (np.concatenate([each[name] for each in seen]) for name in fields)
    assert placements[:, 0].min() == pytest.approx(smallest, rel=0.1)
    shrunk = (labels == 0) & (placements[:, 0] < 0.7)
    assert (images[shrunk] == 0).any() == close_ups
    rows, columns = np.int_((placements[labels == 0, 1:] + 0.5) * 22).T
    assert (images[labels == 0][range(len(rows)), rows, columns] > 230).all()


def test_scenes_need_boxes(boxed):
    source = replace(boxed[0], examples=boxed[0].examples.drop(columns="box"))
    with pytest.raises(UserError, match="needs boxes"):
        PreparedData(source, DataSettings(), (8, 8, 3)).scaled("test", "scenes")
