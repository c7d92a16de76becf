"""Dark photos with one small coloured square, and a scanning model that needs no training."""

import keras
import numpy as np
from keras import ops
from PIL import Image

from app.layers.head import Head
from app.layers.looks.first_look import FirstLook
from app.layers.looks.windows import around, size_of
from app.models import ImageClassifier
from app.recipes import PRESETS
from app.runs import Manifest, Run
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source

COLOURS = {"green": (0, 255, 0), "none": (110, 110, 110), "red": (255, 0, 0)}
SIDE, SHAPE = 12, (16, 16, 3)
FINDING = "Scanning for small objects, since a test says so."


def brightest_square():
    """Its window lies on the brightest square, and its `scale` is the width that it was sent."""

    @keras.saving.register_keras_serializable(package="tests")
    class BrightestSquare(ImageClassifier):
        scans = True

        def answers(self, images):
            means = ops.average_pool(ops.cast(images, "float32"), SIDE // 2, 1, "same")
            batch, _, width, _ = ops.shape(means)
            means = ops.reshape(means, (batch, -1, 3))
            best = ops.max(means, axis=2)
            chosen = ops.softmax(best - ops.max(best, axis=1, keepdims=True))[..., None]
            at = ops.arange(ops.shape(best)[1], dtype="int32")
            places = ops.cast(ops.stack([at % width, at // width], axis=1), "float32") + 1
            red, green, blue = ops.unstack(ops.sum(chosen * means, axis=1), 3, axis=1)
            logits = ops.stack([green - blue, 0 * blue + 128, red - blue], axis=1) / 30
            size = size_of(images)
            return {
                "probabilities": ops.softmax(logits),
                "box": around(ops.sum(chosen * places, axis=1) / size, SIDE / size),
                "scale": 0 * red + size[0, 0],
            }

    reader = keras.Sequential([keras.Input(SHAPE), keras.layers.GlobalAvgPool2D()])
    return BrightestSquare(reader, Head(keras.layers.Dense(3)), FirstLook(SHAPE[:2]))


def scene(seed, colour, height=120, width=200):
    """The pixels, and the square's box in shares of them. It lies near the left or right edge."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 90, (6, 8, 3), dtype=np.uint8)
    pixels = np.array(Image.fromarray(coarse).resize((width, height)))
    left, top = (4, width - SIDE - 4)[seed % 2], random.integers(4, height - SIDE - 4)
    pixels[top : top + SIDE, left : left + SIDE] = colour
    return pixels, np.array([left, top, left + SIDE, top + SIDE]) / (width, height, width, height)


def scanning_run(folder, model=None):
    """A run as `train` leaves it before scoring, its model and its data."""
    for seed in range(30):
        name = list(COLOURS)[seed % 3]
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(seed, COLOURS[name])[0]).save(folder / f"photos/{name}/{seed}.png")
    settings = DataSettings(str(folder / "photos"), test_fraction=0.4)
    data, run = PreparedData(open_source(settings), settings, SHAPE), Run(folder / "squares")
    manifest = Manifest(
        recipe=PRESETS["lenet5"],
        data=settings,
        fingerprint=data.source.fingerprint,
        class_names=data.class_names,
        input_shape=SHAPE,
        protocols=("resolutions",),
        seed=0,
        published=False,
        scan_finding=FINDING,
        class_without_object="none",
    )
    run.begin(manifest, data.seen())
    (model := model or brightest_square()).save(run.model_path)
    run.stamp(run.model_path)
    return run, model, data
