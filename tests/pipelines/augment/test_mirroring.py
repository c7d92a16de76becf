import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks.near_duplicates import arrow
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source


def letter(random, name):
    image = Image.new("L", (48, 48), 255)
    font = ImageFont.load_default(random.integers(22, 30))
    ImageDraw.Draw(image).text(random.integers(0, 20, 2).tolist(), name, font=font, stroke_width=1)
    return image.rotate(random.uniform(-8, 8), fillcolor=255)


def turned(random, name):
    return arrow(random, int(name))


@pytest.mark.parametrize(
    ("draw", "classes", "merged"),
    [
        (turned, ("0", "180", "90"), ("0", "180")),
        (turned, ("0", "270", "90"), None),
        (letter, "abcd", ("b", "d")),
        (letter, "abce", None),
        (
            lambda random, _: letter(random, "x"),
            ("left eye", "right eye"),
            ("left eye", "right eye"),
        ),
    ],
)
def test_only_classes_that_reflect_each_other_forbid_a_mirror(tmp_path, draw, classes, merged):
    random, labels = np.random.default_rng(0), np.repeat(list(classes), 60)
    np.savez(tmp_path / "a.npz", x_train=[draw(random, name) for name in labels], y_train=labels)
    settings = DataSettings(str(tmp_path / "a.npz"))
    assert PreparedData(open_source(settings), settings, (32, 32, 1)).mirrored_classes == merged
