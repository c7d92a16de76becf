"""Photos with several bright squares, and a model that finds them with no training."""

from dataclasses import replace

import keras
import numpy as np
from keras import ops

from app.layers.head import Head
from app.layers.looks.first_look import FirstLook
from app.layers.looks.windows import size_of
from app.models import ImageClassifier
from scaleproof.detection import Detection

NAMES = ("=red", "<b>grön</b>")
"""By channel. A square's probability is its brightness."""
SIDE, CANDIDATES = 12, 60
SQUARES = [(20, 70, 0, 250), (150, 10, 1, 200), (90, 40, 0, 150), (170, 90, 1, 100)]
"""Left, top, class and brightness. The last is under the threshold."""
CORNERS = [[left, top, left + SIDE, top + SIDE] for left, top, *_ in SQUARES]


def photo(squares=SQUARES, height=120, width=200):
    pixels = np.random.default_rng(0).integers(0, 20, (height, width, 3), dtype=np.uint8)
    for left, top, channel, brightness in squares:
        pixels[top : top + SIDE, left : left + SIDE, channel] = brightness
    return pixels


def square_finder(classes=2):
    @keras.saving.register_keras_serializable(package="tests")
    class SquareFinder(ImageClassifier):
        scans, detection = True, Detection(threshold=0.5, close_up_side=32, photo_aspect=32 / 19)

        def look(self, images, training=False, boxes=None):
            seen = {k: v for k, v in self.answers(images).items() if "candidate" not in k}
            return seen | {"logits": ops.log(seen["probabilities"])}

        def answers(self, images):
            pixels, size = ops.cast(images, "float32")[..., : self.classes] / 255, size_of(images)
            padded = ops.pad(pixels, [(0, 0), (0, 2 * SIDE), (0, 2 * SIDE), (0, 0)])
            means = ops.average_pool(padded, SIDE, 1)
            best = ops.max(means, axis=3, keepdims=True)
            is_peak = (best >= ops.max_pool(best, SIDE + 1, 1, "same")) & (best > 0.2)
            batch, _, width, _ = ops.shape(means)
            peaks = ops.reshape(ops.where(is_peak, best, 0.0), (batch, -1))
            found, at = ops.top_k(peaks, CANDIDATES)
            colours = ops.reshape(means, (batch, -1, self.classes))
            colours = ops.take_along_axis(colours, at[..., None], axis=1)
            start = ops.cast(ops.stack([at % width, at // width], axis=2), "float32")
            boxes = ops.concatenate([start / size[:, None], (start + SIDE) / size[:, None]], axis=2)
            is_close_up = self.detection.is_close_up(ops.max(size), ops.min(size))

            def labelled(colour, least):
                each = ops.softmax(8 * colour) if self.classes > 1 else 0 * colour + 1
                return {"probabilities": each, "is_known": ops.max(colour, axis=1) >= least}

            return ops.cond(
                is_close_up,
                lambda: labelled(ops.mean(pixels, axis=(1, 2)), 0.2),
                lambda: labelled(colours[:, 0], 0.5),
            ) | {
                "box": boxes[:, 0],
                "scale": 0 * found[:, 0] + 1,
                "candidate_boxes": boxes,
                "candidate_classes": ops.top_k(colours, 1)[1][..., 0],
                "candidate_probabilities": found,
            }

    reader = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.GlobalAvgPool2D()])
    return SquareFinder(reader, Head(keras.layers.Dense(classes)), FirstLook((16, 16)))


def trained_on_boxes(run):
    run.write_manifest(replace(run.manifest(), has_boxes=True))
    return run
