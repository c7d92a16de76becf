"""The networks from stock Keras layers and TensorFlow operations, with no fast form."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from app.layers import filter_transform
from benchmarks.cases import CLASSES, PIXEL_MEAN, PIXEL_STD, Case


class SignedMaxUpSampling(layers.UpSampling2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        upscale = super().call

        @tf.custom_gradient
        def pooled_backward(maps: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def backward(upstream: tf.Tensor) -> tf.Tensor:
                highest = ops.max_pool(upstream, self.size)
                deepest = ops.max_pool(-upstream, self.size)
                return tf.where(highest >= deepest, highest, -deepest)

            return upscale(maps), backward

        return pooled_backward(inputs)


class Columns(layers.Layer):
    def build(self, shapes: list[tuple[int, ...]]) -> None:
        self.kernel = self.add_weight((5, 5, shapes[0][-1], 64))
        self.bias = self.add_weight((64,))

    def call(self, columns: list[tf.Tensor]) -> list[tf.Tensor]:
        transforms = [ops.cast(filter_transform(5, size), self.compute_dtype) for size in (3, 5, 7)]
        kernels = [ops.einsum("ai,ijco,bj->abco", q, self.kernel, q) for q in transforms]
        kernels += [ops.flip(kernel, 1) for kernel in kernels]
        pairs = zip(columns, kernels, strict=True)
        return [ops.conv(maps, kernel, padding="same") + self.bias for maps, kernel in pairs]


class Normalize(layers.Layer):
    def call(self, maps: tf.Tensor) -> tf.Tensor:
        # The operation has no bfloat16 kernel.
        normalized = tf.nn.local_response_normalization(tf.cast(maps, "float32"), 4, 1, 0.001, 0.75)
        return tf.cast(normalized, maps.dtype)


def build(case: Case) -> keras.Model:
    pixels = keras.Input((case.size, case.size, 3))
    images = layers.Rescaling(1 / PIXEL_STD, -PIXEL_MEAN / PIXEL_STD)(pixels)
    features = _sicnn(images) if case.network == "sicnn" else _sfcnn(images)
    logits = layers.Dense(CLASSES, name="logits")(features)
    return keras.Model(pixels, layers.Softmax(dtype="float32")(logits))


def _sfcnn(images: keras.KerasTensor) -> keras.KerasTensor:
    size = images.shape[1]
    stacks = [
        SignedMaxUpSampling(factor, interpolation="bilinear")(
            layers.Conv2D(6, size - size // factor + 1)(images)
        )
        for factor in (4, 2)
    ]
    maps = layers.Concatenate()([*stacks, layers.Conv2D(6, 3, padding="same")(images)])
    maps = layers.MaxPooling2D()(layers.Conv2D(6, 5, activation="relu")(maps))
    maps = layers.ZeroPadding2D(1)(maps)
    maps = layers.MaxPooling2D()(layers.Conv2D(16, 5, activation="relu")(maps))
    maps = layers.Conv2D(120, 5, activation="relu")(maps)
    return layers.Dense(84, activation="relu")(layers.Flatten()(maps))


def _sicnn(images: keras.KerasTensor) -> keras.KerasTensor:
    columns = [images] * 6
    for pooling in (layers.MaxPooling2D, layers.AveragePooling2D, layers.AveragePooling2D):
        columns = Columns()(columns)
        columns = [Normalize()(pooling(3, 2, "same")(layers.ReLU()(maps))) for maps in columns]
    return layers.Concatenate()([layers.Flatten()(maps) for maps in columns])
