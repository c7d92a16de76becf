"""The parts of a vision transformer (Dosovitskiy et al., 2021), for weights from elsewhere.

Each product has a matrix of tokens on its left, and each step is spelled as TensorFlow's graph
optimizer expects it. On a CPU it then runs a product with its bias and its GELU or shortcut as one
operation, and a normalisation as another.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from app.layers.convolution import Tensor

# TensorFlow's fused normalisation uses this epsilon whatever the graph says. Scaling the input has
# the effect of any other, whether fused or not.
_FUSED_EPSILON = 1e-3


@keras.saving.register_keras_serializable(package="scaleproof")
class PatchTokens(keras.layers.Layer):
    """From images of whole patches to (batch, `leading` + patches, `width`), row by row.

    Args:
        patch: A patch's height and width in pixels.
        width: Features of a token.
        leading: Learned tokens in front of the patches, such as the class token.
    """

    def __init__(self, patch: Sequence[int], width: int, leading: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.patch, self.width, self.leading = tuple(patch), width, leading

    def build(self, shape: Sequence[Any]) -> None:
        self.grid = shape[1] // self.patch[0], shape[2] // self.patch[1]
        tokens = self.compute_output_shape(shape)[1]
        pixels = math.prod(self.patch) * shape[3]
        self.kernel = self.add_weight((pixels, self.width), "zeros", name="kernel")
        self.positions = self.add_weight((tokens, self.width), "zeros", name="positions")

    def call(self, images: Tensor) -> Tensor:
        (down, across), (rows, columns) = self.patch, self.grid
        patches = ops.reshape(images, (-1, down, columns, across * images.shape[3]))
        patches = ops.reshape(ops.transpose(patches, (0, 2, 1, 3)), (-1, self.kernel.shape[0]))
        tokens = ops.reshape(ops.matmul(patches, self.kernel), (-1, rows * columns, self.width))
        return ops.pad(tokens, ((0, 0), (self.leading, 0), (0, 0))) + self.positions

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        patches = shape[1] // self.patch[0] * (shape[2] // self.patch[1])
        return (shape[0], self.leading + patches, self.width)


@keras.saving.register_keras_serializable(package="scaleproof")
class TokenNormalization(keras.layers.Layer):
    """Keras's `LayerNormalization` over the last axis, in a form that TensorFlow fuses."""

    def __init__(self, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, shape: Sequence[Any]) -> None:
        self.gamma = self.add_weight((shape[-1],), "ones", autocast=False, name="gamma")
        self.beta = self.add_weight((shape[-1],), "zeros", autocast=False, name="beta")

    def call(self, tokens: Tensor) -> Tensor:
        x = ops.cast(tokens, "float32") * math.sqrt(_FUSED_EPSILON / self.epsilon)
        axis = len(x.shape) - 1
        mean = ops.mean(x, axis, keepdims=True)
        variance = ops.mean(ops.square(x - mean), axis, keepdims=True)
        gain = ops.rsqrt(variance + _FUSED_EPSILON) * self.gamma
        return ops.cast(x * gain + (self.beta - mean * gain), self.compute_dtype)

    def compute_output_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        return shape


@keras.saving.register_keras_serializable(package="scaleproof")
class TransformerBlock(keras.layers.Layer):
    """Pre-norm self-attention and MLP, with residuals.

    Args:
        heads: Attention heads, which share the tokens' width.
        hidden: Units of the MLP.
        epsilon: Added to the variance in the normalisations.
    """

    def __init__(self, heads: int, hidden: int, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.hidden, self.epsilon = heads, hidden, epsilon
        self.gelu = _gelu

    def build(self, shape: Sequence[Any]) -> None:
        width, policy = shape[-1], self.dtype_policy
        self.attention_norm = TokenNormalization(self.epsilon, dtype=policy, name="attention_norm")
        self.qkv = _Linear(3 * width, dtype=policy, name="qkv")
        self.merge = _Linear(width, gain=True, dtype=policy, name="merge")
        self.perceptron_norm = TokenNormalization(
            self.epsilon, dtype=policy, name="perceptron_norm"
        )
        self.expand = _Linear(self.hidden, dtype=policy, name="expand")
        self.reduce = _Linear(width, gain=True, dtype=policy, name="reduce")
        for layer in (self.attention_norm, self.qkv, self.merge, self.perceptron_norm, self.expand):
            layer.build((None, width))
        self.reduce.build((None, self.hidden))

    def call(self, tokens: Tensor) -> Tensor:
        count, width = ops.shape(tokens)[1], tokens.shape[-1]
        x = ops.reshape(tokens, (-1, width))
        x = self.merge(self._attend(self.qkv(self.attention_norm(x)), count)) + x
        x = self.reduce(self.gelu(self.expand(self.perceptron_norm(x)))) + x
        return ops.reshape(x, (-1, count, width))

    def folded(self) -> dict[str, Tensor]:
        """Its weights, as in `merge_kernel`, with each gain multiplied into those before it."""
        weights = {}
        for name, weight in self._named_weights().items():
            layer = getattr(self, name.rpartition("_")[0])
            weights[name] = weight * getattr(layer, "gain", 1.0)
        return weights

    def call_with(self, tokens: Tensor, folded: Mapping[str, Tensor]) -> Tensor:
        """`call`, with the `folded` weights of any block of this shape."""
        own = [(weight, folded[name]) for name, weight in self._named_weights().items()]
        gains = [(each.gain, ops.ones(each.units)) for each in (self.merge, self.reduce)]
        with keras.StatelessScope([*own, *gains]):
            return TransformerBlock.call(self, tokens)

    def _named_weights(self) -> dict[str, keras.Variable]:
        layers = self._flatten_layers(include_self=False)
        return {f"{x.name}_{w.name}": w for x in layers for w in x.weights if w.name != "gain"}

    def _attend(self, qkv: Tensor, count: int) -> Tensor:
        """From (batch * count, 3 * width) to (batch * count, width)."""
        depth = qkv.shape[1] // (3 * self.heads)
        by_head = ops.reshape(qkv, (-1, count, 3, self.heads, depth))
        query, key, value = ops.unstack(ops.transpose(by_head, (2, 0, 3, 1, 4)), 3)
        scores = ops.matmul(query, ops.transpose(key, (0, 1, 3, 2))) * depth**-0.5
        attended = ops.matmul(ops.softmax(scores), value)
        return ops.reshape(ops.transpose(attended, (0, 2, 1, 3)), (-1, self.heads * depth))

    def compute_output_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        return shape


class _Linear(keras.layers.Layer):
    """A dense layer. Its `gain` is LayerScale (Touvron et al., 2021).

    An export folds the gain into the weights. Training keeps them apart, because weights scaled by
    a tiny gain would be far smaller than the optimizer's steps.
    """

    def __init__(self, units: int, gain: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.has_gain = units, gain

    def build(self, shape: Sequence[Any]) -> None:
        self.kernel = self.add_weight((shape[-1], self.units), "zeros", name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")
        if self.has_gain:
            self.gain = self.add_weight((self.units,), "ones", name="gain")

    def call(self, x: Tensor) -> Tensor:
        if self.has_gain:
            return ops.add(ops.matmul(x, self.kernel * self.gain), self.bias * self.gain)
        return ops.add(ops.matmul(x, self.kernel), self.bias)


def blocks_of(model: keras.Layer) -> list[TransformerBlock]:
    return [layer for layer in model._flatten_layers() if isinstance(layer, TransformerBlock)]


def _gelu(x: Tensor) -> Tensor:
    """Keras's own exact GELU is written with erfc, which neither runtime fuses."""
    return x * ((ops.erf(x * math.sqrt(0.5)) + 1.0) * 0.5)
