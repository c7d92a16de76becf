import numpy as np
import pytest
from PIL import ImageDraw, ImageFont

from pipelines.borders import border_finding
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.thumbnails import sampled, thumbnails
from tests.scenery import photo


def date(draw, seed):
    text = f"{2000 + seed % 25} {1 + seed % 12:02} {1 + seed % 28:02}"
    draw.text((92, 85), text, "orange", ImageFont.load_default(7))


def logo(draw, _):
    draw.ellipse((4, 3, 10, 9), "blue")


def watermark(draw, _):
    draw.text((45, 2), "(c) Stock", (255, 255, 255, 90), ImageFont.load_default(10))


def strip(draw, _):
    draw.rectangle((0, 0, 4, 96), "grey")


def frame(draw, _):
    draw.rectangle((0, 0, 127, 95), outline="white")


def letterbox(draw, _):
    for top in (0, 75):
        draw.rectangle((0, top, 128, top + 20), "black")


def tint(draw, _):
    draw.rectangle((0, 0, 128, 96), (255, 0, 0, 60))


def disc(draw, _):
    draw.ellipse((50, 35, 78, 61), "white")


def finding(mark, marked="b", names="ab", count=20, families=None):
    labels, images = np.tile(range(len(names)), count), []
    for seed, label in enumerate(labels):
        images.append(image := photo(seed))
        if names[label] in marked:
            mark(ImageDraw.Draw(image, "RGBA"), seed)
    chosen = sampled(labels, range(len(labels)) if families is None else families)
    return border_finding(thumbnails(map(np.asarray, images))[chosen], labels[chosen], names)


@pytest.mark.parametrize(
    ("mark", "place"),
    [
        (date, "bottom right corner"),
        (logo, "top left corner"),
        (watermark, "top edge"),
        (strip, "left edge"),
        (frame, "border"),
        (letterbox, "border"),
    ],
)
def test_a_mark_on_one_class_is_found_and_placed(mark, place):
    assert f"accuracy by the {place} alone" in finding(mark)


@pytest.mark.parametrize(("marked", "named"), [("m", "'m'"), ("cfk", "'c', 'f', 'k'")])
def test_the_marked_classes_are_named_among_many(marked, named):
    said = finding(logo, marked, names="abcdefghijklmn", count=8)
    assert f"tells {named} from the other classes" in said


def test_a_strip_on_most_of_a_class_is_found():
    assert finding(lambda draw, seed: seed % 10 != 1 and frame(draw, seed), count=40)


@pytest.mark.parametrize(
    ("mark", "marked"), [(logo, ""), (logo, "ab"), (letterbox, "ab"), (tint, "b"), (disc, "b")]
)
def test_nothing_is_said_unless_the_border_does_much_better(mark, marked):
    assert finding(mark, marked) is None


def test_a_few_families_are_no_evidence():
    assert finding(logo, families=np.arange(40) % 6) is None


def test_nothing_is_said_of_the_built_in_sample():
    settings = DataSettings()
    assert PreparedData(open_source(settings), settings, (28, 28, 1)).border_finding is None
