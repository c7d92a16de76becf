"""The requests that TensorFlow Serving runs before it offers a version.

The file is a TFRecord of its `PredictionLog` messages. Their few fields are encoded here, because
the package that defines them pins its own release of TensorFlow.
"""

from pathlib import Path

import tensorflow as tf

from scaleproof.inference.exports import ModelCard
from scaleproof.inference.session import INPUT, SIGNATURE

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"

# Field numbers, from prediction_log.proto, predict.proto and model.proto in tensorflow_serving/apis
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _INPUTS, _SIGNATURE_NAME = 6, 1, 1, 2, 3
_KEY, _VALUE = 1, 2
_GREY = 128


def write_warmup(version: Path, card: ModelCard) -> None:
    """An image that has the input size, and one that must be fitted or searched.

    Each request holds one image, since a batch above a server's `max_batch_size` fails the load.
    """
    height, width, channels = card.input_shape
    side = max(height, width, card.detection.close_up_side if card.detection else 0)
    with tf.io.TFRecordWriter(str(version / WARMUP_FILE)) as writer:
        for size in ((height, width), (side + 1, 2 * side)):
            # A tensor with one value is filled with it.
            images = tf.make_tensor_proto(_GREY, tf.uint8, (1, *size, channels))
            entry = _field(_KEY, INPUT.encode()) + _field(_VALUE, images.SerializeToString())
            spec = _field(_SIGNATURE_NAME, SIGNATURE.encode())
            request = _field(_MODEL_SPEC, spec) + _field(_INPUTS, entry)
            writer.write(_field(_PREDICT_LOG, _field(_REQUEST, request)))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field. A length of 128 or more raises: it needs two bytes."""
    return bytes([number << 3 | 2]) + len(content).to_bytes(1, signed=True) + content
