"""Scaled filters and scaled windows under each way of pooling, all on one small network."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers import TiedColumnsConv
from app.layers.convolution import Tensor
from app.layers.head import Head
from app.layers.image_classifier import ImageClassifier, Outputs
from app.layers.looks.windows import around, coverage, read_windows, whole_frame
from app.layers.papers.pooled_columns import PooledClassifier
from app.models import Task, pooled
from app.recipes.networks import PooledColumns

_FILTER_SIZES = (3, 4, 5, 6, 7)
_SCALES = tuple((size - 1) / 4 for size in _FILTER_SIZES)
"""From 50% to 150%: what those filter sizes are of the canonical 5, with corners aligned."""
_WIDTHS = (32, 64, 128)


def build(design: str, network: PooledColumns, task: Task) -> ImageClassifier:
    """`design` is `one-column`, `small-gate`, or the columns and the pooling, as `filters-max`."""
    head = Head(keras.layers.Dense(task.classes, kernel_initializer="zeros"))
    reader = _reader(_FILTER_SIZES if design.startswith("filters") else (5,), task)
    if design == "one-column":
        return ImageClassifier(reader, head)
    if design == "small-gate":
        return PooledClassifier(reader, head, **pooled.looks(network, task))
    gate = keras.layers.Dense(1, kernel_initializer="zeros", dtype="float32")
    gate.build(reader.output_shape)
    return AllColumns(*design.split("-"), gate, reader=reader, head=head)


class AllColumns(ImageClassifier):
    """Runs every column in full, in training too.

    `max` and `mean` pool the columns' logits, so the labels reach all columns. With `gate`, they
    reach only the middle one, and a linear gate on each column's features learns to prefer that.
    """

    def __init__(self, columns: str, pooling: str, gate: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns, self.pooling, self.gate = columns, pooling, gate

    def look(self, images: Tensor, training: bool = False, boxes: None = None) -> Outputs:
        pixels, size = ops.cast(images, "float32"), images.shape[1:3]
        if self.columns == "windows":
            sides = ops.tile(ops.array(_SCALES)[None, :, None], (ops.shape(pixels)[0], 1, 2))
            boxes = around(0.5, sides)
            pixels = read_windows(pixels, whole_frame(), boxes, size, coverage(boxes, size))
        features = self.reader(pixels, training=training)
        logits = ops.reshape(self.head(features)["logits"], (-1, len(_SCALES), self.classes))
        if self.pooling != "gate":
            return {"logits": (ops.max if self.pooling == "max" else ops.mean)(logits, axis=1)}
        gate = ops.log_softmax(ops.reshape(self.gate(features), (-1, len(_SCALES))))
        if training:
            middle = _SCALES.index(1)
            return {"logits": logits[:, middle], "locator_loss": -gate[:, middle]}
        return {"logits": ops.sum(logits * ops.exp(gate)[..., None], axis=1)}


def _reader(sizes: Sequence[int], task: Task) -> keras.Model:
    """From n images to (n * columns, features). The columns share their batch statistics."""
    pixels = keras.Input(task.input_shape)
    offset = -float(np.mean(task.mean_image)) / task.pixel_std
    columns = [keras.layers.Rescaling(1 / task.pixel_std, offset)(pixels)] * len(sizes)
    for width in _WIDTHS:
        columns = TiedColumnsConv(width, 5, sizes, flip=False, use_bias=False)(columns)
        pool = keras.layers.MaxPooling2D(padding="same")
        maps = ops.stack([pool(column) for column in columns], axis=1)
        maps = ops.relu(keras.layers.BatchNormalization(momentum=0.8, scale=False)(maps))
        columns = [maps[:, number] for number in range(len(sizes))]
    return keras.Model(pixels, ops.reshape(ops.max(maps, axis=(2, 3)), (-1, _WIDTHS[-1])) / 4)
