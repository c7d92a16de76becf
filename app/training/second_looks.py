"""Training on a model's own second looks.

Without boxes, no augmented view need show the object from close by. So after a third of the
epochs, a window is cut from each original where the model then looks, for a third of the samples.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import tensorflow as tf

from app.models import ImageClassifier
from pipelines.examples import Batch
from pipelines.records.prepared import PreparedData
from pipelines.views.protocols import View
from pipelines.views.rendering import originals, prefetched

ONE_IN = 3
BATCH = 16
_LARGEST_ZOOM = 2.5
"""Windows are enlarged by a random factor up to this, if a class map has aimed them."""


def second_look_batches(
    model: ImageClassifier, data: PreparedData, boxes: np.ndarray, seed: int
) -> Iterator[Batch]:
    """A window around each of the `boxes` (n, 4), for the first n training images."""
    first_look, rows = model.first_look, data.shuffled_train[: len(boxes)]
    assert first_look
    assert model.closer_look
    closer_look = model.closer_look.replace(zooms=[1], mirrored=model.closer_look.mirrored[:1])
    signature = [tf.TensorSpec(model.input_shape, tf.uint8), tf.TensorSpec((1, 1, 4))]

    @tf.function(input_signature=signature, autograph=False)
    def cut(photo: tf.Tensor, box: tf.Tensor) -> tf.Tensor:
        return closer_look(*first_look(photo), photo, box)

    largest = _LARGEST_ZOOM if len(model.head.class_layers) > 1 else 1.0
    zooms = largest ** np.random.default_rng(seed).random((len(rows), 1), np.float32)
    centres = np.tile((boxes[:, :2] + boxes[:, 2:]) / 2, 2)
    zoomed = (centres + (boxes - centres) / zooms)[:, None, None]
    photos = originals(data.source, rows, np.ones(len(rows), bool), data.shape, data.fit, [View()])
    looks = (
        cut(photo[None], box) for (photo,), box in zip(prefetched(photos), zoomed, strict=True)
    )
    for start in range(0, len(rows), BATCH):
        labels = rows["label"].to_numpy()[start : start + BATCH]
        yield {"image": tf.concat([*islice(looks, BATCH)], axis=0), "label": labels}
