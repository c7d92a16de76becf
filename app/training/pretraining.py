"""Pretraining the scout, on data too small to teach it within the epochs.

A classifier on a backbone is tuned in a few hundred steps. In so few, a scout learns to see a plain
frame and nothing else. It reads only thumbnails, so it can take thousands of steps alone at little
cost.
"""

import math

import numpy as np
import tensorflow as tf

from app.layers.looks.scout import Scout, thumbnail_size
from app.recipes import Schedule
from app.training.bias_gradient import gradients_of
from app.training.optimizers import Muon
from app.training.schedules import learning_rates
from app.training.variables import copy_values, values_of
from pipelines.augment.surroundings import ENLARGEMENT
from pipelines.augment.transforms import augment_batch
from pipelines.examples import Batch
from pipelines.records.batches import ordered_batches
from pipelines.records.prepared import PreparedData
from pipelines.settings import Augmentation
from scaleproof.progress import track

# The same for every run, since a run's own schedule suits its classifier.
_SCHEDULE = Schedule(epochs=1, batch_size=64, learning_rate=0.015, weight_decay=0.06)
# The records are in random order, so their first batches are a fair sample.
_BATCHES_READ = 128


def pretrained_scout(
    scout: Scout, data: PreparedData, augmentation: Augmentation, images: int, seed: int
) -> list[np.ndarray]:
    """The values of the scout's variables after it has trained alone on so many images."""
    size = thumbnail_size(data.shape)
    thumbnails = _thumbnails(data, size, ENLARGEMENT if data.in_scenes else augmentation.headroom)
    # Float16 would need its loss scaled.
    policy = "mixed_bfloat16" if scout.compute_dtype == "bfloat16" else "float32"
    copy = Scout(scout.widths, dtype=policy)
    copy.build((None, *size, data.shape[2]))
    copy_values(scout.variables, copy.variables)
    weights = copy.trainable_variables
    optimizer = Muon(weights, _SCHEDULE)

    @tf.function(autograph=False)
    def step(rows: tf.Tensor, seeds: tf.Tensor, rate: tf.Tensor) -> None:
        batch = {name: tf.gather(part, rows) for name, part in thumbnails.items()}
        batch = augment_batch(batch, size, augmentation, seeds)
        with tf.GradientTape() as tape:
            error = tf.reduce_mean(
                Scout.error(copy(batch["image"], training=True), batch["placement"])
            )
        gradients = gradients_of(tape, error, [weight.value for weight in weights])
        optimizer.apply(gradients, [rate] * len(weights))

    random, batch_size = np.random.default_rng(seed), _SCHEDULE.batch_size
    rates = learning_rates(_SCHEDULE, 0, math.ceil(images / batch_size))
    with track("Training the scout", len(rates) * batch_size) as advance:
        for rate in rates:
            rows = random.integers(len(thumbnails["image"]), size=batch_size)
            step(*map(tf.constant, (rows, random.integers(2**31, size=2, dtype=np.int32), rate)))
            advance(batch_size)
    return values_of(copy.variables)


def _thumbnails(data: PreparedData, size: tuple[int, int], zoom: float) -> Batch:
    """With detail for the largest zoom, so that none is blurred unless the real one would be."""
    stored = np.minimum(np.ceil(np.multiply(size, zoom)), data.train.image_shape[:2]).astype(int)
    batches = ordered_batches(data.train, _SCHEDULE.batch_size).take(_BATCHES_READ)
    shrunk = [
        batch
        | {"image": tf.cast(tf.round(tf.image.resize(batch["image"], stored, "area")), "uint8")}
        for batch in batches
    ]
    return {name: tf.concat([batch[name] for batch in shrunk], axis=0) for name in shrunk[0]}
