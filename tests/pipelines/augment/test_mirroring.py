import logging

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.near_duplicates import arrow
from pipelines.augment.mirroring import reason_not_to_mirror
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.thumbnails import sampled, thumbnails
from tests.scenery import photo


def written(random, text):
    image = Image.new("L", (32 + 16 * len(text),) * 2, 255)
    font = ImageFont.load_default(random.integers(22, 30))
    ImageDraw.Draw(image).text(random.integers(0, 20, 2).tolist(), text, font=font)
    return image.rotate(random.uniform(-8, 8), Image.Resampling.BILINEAR, fillcolor=255)


def any_number(random, _):
    return written(random, str(random.integers(10_000, 100_000)))


def facing_both_ways(random, text):
    image = written(random, text)
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def turned(random, name):
    return arrow(random, int(name))


def any_photo(random, _):
    return photo(random.integers(2**30), *random.integers(20, 90, 2))


def flag(random, name):
    """Stripes of one brightness, so that only their colours face a way."""
    colours = [(200, 50, 50), (50, 200, 50), (50, 50, 200) if name == "a" else (200, 50, 50)]
    return np.uint8(random.normal(np.repeat(colours, 10, axis=0), 4, (20, 30, 3)))


def reason(draw, names, count):
    random, labels = np.random.default_rng(0), np.tile(range(len(names)), count)
    images = [np.atleast_3d(draw(random, names[label])) for label in labels]
    return reason_not_to_mirror(thumbnails(images), labels, names)


@pytest.mark.parametrize("count", [6, 40])
@pytest.mark.parametrize(
    ("draw", "names", "said"),
    [
        (turned, ("0", "180", "90"), "would confuse '0' with '180'"),
        (turned, ("90", "0", "270"), "images of '0' can be told from their mirror images"),
        (written, "Obd", "can be told"),
        (written, ("30", "50"), "can be told"),
        (any_number, "abc", "can be told"),
        (flag, "ab", "images of 'a' can be told"),
    ],
)
def test_a_class_that_faces_one_way_is_not_mirrored(draw, names, said, count):
    assert said in reason(draw, names, count)


def test_classes_too_small_to_judge_alone_are_judged_together():
    assert "can be told" in reason(any_number, [f"writer {number}" for number in range(30)], 2)


@pytest.mark.parametrize("count", [1, 8, 40])
@pytest.mark.parametrize(
    ("draw", "names"),
    [
        (turned, ("90", "270")),
        (any_photo, ("bright", "copyright", "upright", "West Highland terrier")),
        (lambda *_: np.zeros((9, 9), np.uint8), "ab"),
    ],
)
def test_classes_that_face_no_way_are_mirrored(draw, names, count):
    assert reason(draw, names, count) is None


def test_an_asymmetric_object_that_faces_both_ways_is_mirrored():
    assert reason(facing_both_ways, "ce", 60) is None


def test_the_frames_of_one_video_count_once():
    labels, videos = np.arange(80) % 2, np.arange(80) % 4
    images = thumbnails(np.asarray(photo(video)) for video in videos)
    chosen = sampled(labels, videos)
    assert reason_not_to_mirror(images[chosen], labels[chosen], "ab") is None
    assert reason_not_to_mirror(images, labels, "ab")


@pytest.mark.parametrize("name", ["keep-right", "TurnLeft", "03_LEFT_eye", "anticlockwise"])
def test_a_name_that_states_a_direction_is_enough(name):
    assert reason(any_photo, ("stop", name), 3) == f"the class name {name!r} states a direction"


def test_two_names_that_differ_in_their_direction_are_enough():
    assert "would confuse" in reason(any_photo, ("eastbound", "westbound"), 3)


def test_a_rare_class_is_found_among_the_records_and_the_choice_is_explained(tmp_path, caplog):
    random, labels = np.random.default_rng(0), np.repeat(["90", "270", "0"], [200, 200, 12])
    np.savez(tmp_path / "a.npz", x_train=[turned(random, name) for name in labels], y_train=labels)
    settings = DataSettings(str(tmp_path / "a.npz"), near_duplicates=False)
    with caplog.at_level(logging.INFO, "pipelines"):
        assert not PreparedData(open_source(settings), settings, (32, 32, 1)).may_mirror
    assert "Not mirroring images: the images of '0' can be told" in caplog.text
