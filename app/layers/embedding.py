"""An image as a unit vector, and a bank of prototypes that says how familiar such a vector is."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers.composite import Configurable
from app.layers.convolution import Tensor
from app.layers.looks.attention_pooling import AttentionPooling


def embed(features: Tensor, pooling: keras.Layer | None, width: int | None = None) -> Tensor:
    """From a reader's output to float32 unit vectors of its last `width` channels, or of all.

    Of tokens it takes the class token, or else the mean. Attention is learned from the labels, so
    it would hide what the classes do not need.
    """
    if isinstance(pooling, AttentionPooling):
        has_class_token = features.shape[1] > pooling.cells
        features = features[:, 0] if has_class_token else ops.mean(features, axis=1)
    elif pooling:
        features = keras.tree.flatten(pooling(features))[0]
    vectors = ops.reshape(features, (-1, math.prod(features.shape[1:])))
    return unit_length(ops.cast(vectors[:, -width:] if width else vectors, "float32"))


def mean_embedding(embeddings: Tensor, count: int) -> Tensor:
    """From `count` consecutive unit vectors an image to one."""
    return unit_length(ops.sum(ops.reshape(embeddings, (-1, count, embeddings.shape[1])), axis=1))


def unit_length(vectors: Tensor) -> Tensor:
    vectors = vectors + 1e-9  # so that zeros have a direction too
    return vectors * ops.rsqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True))


@keras.saving.register_keras_serializable(package="scaleproof")
class PrototypeBank(Configurable, keras.layers.Layer):
    """From embeddings (batch, width) to a float32 score (batch,). Below `threshold` is unknown.

    The score is the maximum over the prototypes of the cosine plus a linear score of the
    prototype's class. The cosine rejects unrelated images, and the linear score those that lie
    between classes.

    Args:
        labels: Each prototype's class.
        counts: How many images each prototype is the mean of. Padding has 0.
        threshold: The least score of a known image.
    """

    def __init__(
        self, labels: Sequence[int], counts: Sequence[int], threshold: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.labels, self.counts, self.threshold = tuple(labels), tuple(counts), threshold

    def build(self, shape: Sequence[Any]) -> None:
        width, classes = shape[-1], max(self.labels) + 1
        fixed: dict[str, Any] = {"initializer": "zeros", "trainable": False}
        self.prototypes = self.add_weight((width, len(self.labels)), name="prototypes", **fixed)
        self.kernel = self.add_weight((width, classes), name="kernel", **fixed)
        self.bias = self.add_weight((classes,), name="bias", **fixed)

    def call(self, embeddings: Tensor) -> Tensor:
        linear = ops.matmul(embeddings, self.kernel) + self.bias
        own = ops.take(linear, ops.array(self.labels, "int32"), axis=1)
        return ops.max(ops.matmul(embeddings, self.prototypes) + own, axis=1)

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return (shape[0],)
