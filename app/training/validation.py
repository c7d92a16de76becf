"""Loss and accuracy on the validation images, after each epoch."""

from collections.abc import Callable

import keras
import tensorflow as tf

from app.models import logits_of
from app.training.step import summed_scores
from pipelines.records.batches import ordered_batches
from pipelines.records.shards import RecordSet


def validator(
    model: keras.Model, records: RecordSet, batch_size: int
) -> Callable[[], dict[str, float]]:
    """A function that scores the model's weights as they are when it is called."""
    network = logits_of(model)
    batches = ordered_batches(records, batch_size)
    signature = [
        tf.TensorSpec((None, *records.image_shape), tf.uint8),
        tf.TensorSpec([None], "int64"),
    ]

    @tf.function(input_signature=signature, autograph=False)
    def score(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.stack(summed_scores(network(tf.cast(images, tf.float32), training=False), labels))

    def validate() -> dict[str, float]:
        totals = tf.add_n([score(batch["image"], batch["label"]) for batch in batches])
        loss, accuracy = (float(total) / records.count for total in totals)
        return {"val_loss": loss, "val_accuracy": accuracy}

    return validate
