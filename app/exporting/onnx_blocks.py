"""A transformer's blocks in ONNX's own operations, in float32 or with 8-bit products.

tf2onnx spells a block in about sixty operations that ONNX Runtime cannot fuse, and copies the
weights in each of its passes. So it converts a placeholder, which is filled in afterwards. Every
export is compared with the Keras model, which defines the block.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import numpy_helper
from tf2onnx.handler import tf_op

from app.inference.trained import Calls
from app.layers.backbones.transformer import TransformerBlock

_PLACEHOLDER = "TransformerBlock"
_LARGEST_WEIGHT = 63
"""Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights would overflow."""

_BLOCK = """
    normal = LayerNormalization <epsilon = {epsilon:e}> (
        x, attention_norm_gamma, attention_norm_beta
    )
    {qkv}
    by_head = Reshape (qkv, by_head_shape)
    heads_first = Transpose <perm = [0, 2, 1, 3]> (by_head)
    query, key, value = Split <axis = 1, num_outputs = 3> (heads_first)
    keys = Transpose <perm = [0, 1, 3, 2]> (key)
    products = MatMul (query, keys)
    scores = Mul (products, score_scale)
    attention = Softmax (scores)
    attended = MatMul (attention, value)
    tokens_first = Transpose <perm = [0, 2, 1, 3]> (attended)
    joined = Reshape (tokens_first, token_shape)
    {merge}
    middle = Add (merge, x)
    second_normal = LayerNormalization <epsilon = {epsilon:e}> (
        middle, perceptron_norm_gamma, perceptron_norm_beta
    )
    {expand}
    scaled = Div (expand, root_2)
    erf = Erf (scaled)
    gate = Add (erf, one)
    doubled = Mul (expand, gate)
    gelu = Mul (doubled, half)
    {reduce}
    y = Add (reduce, middle)
"""
_SOURCES = {"qkv": "normal", "merge": "joined", "expand": "second_normal", "reduce": "gelu"}
_FLOAT_PRODUCT = """
    {0}_product = MatMul ({1}, {0}_kernel)
    {0} = Add ({0}_product, {0}_bias)
"""
_INT8_PRODUCT = """
    {0}_input, {0}_input_step, {0}_zero = DynamicQuantizeLinear ({1})
    {0}_whole = MatMulInteger ({0}_input, {0}_kernel, {0}_zero)
    {0}_float = Cast <to = 1> ({0}_whole)
    {0}_step = Mul ({0}_input_step, {0}_kernel_step)
    {0}_product = Mul ({0}_float, {0}_step)
    {0} = Add ({0}_product, {0}_bias)
"""


def placeholders(blocks: Sequence[TransformerBlock]) -> Calls:
    """An identity that carries each block's number through TensorFlow's optimizer."""
    mark = tf.raw_ops.PreventGradient
    return {
        block: partial(lambda number, x: mark(input=x, message=str(number)), number)
        for number, block in enumerate(blocks)
    }


@tf_op("PreventGradient")
class _Placeholder:
    @classmethod
    def version_1(cls, graph: Any, node: Any, **_: Any) -> None:
        node.type, node.domain = _PLACEHOLDER, "scaleproof"


def fill_in(graph: onnx.GraphProto, blocks: Sequence[TransformerBlock], int8: bool = False) -> None:
    """Replace each placeholder with its block. Looks that share a block share its weights."""
    product = _INT8_PRODUCT if int8 else _FLOAT_PRODUCT
    products = {name: product.format(name, source) for name, source in _SOURCES.items()}
    weights = [dict(_weights(block, int8)) for block in blocks]

    def nodes(number: int, x: str, y: str) -> Sequence[onnx.NodeProto]:
        text = _BLOCK.format(epsilon=blocks[number].epsilon, **products)
        own = onnx.parser.parse_graph(f"block () => () {{ {text} }}").node
        outer = {"x": x, "y": y} | {name: f"block{number}/{name}" for name in weights[number]}
        for node in own:
            for names in (node.input, node.output):
                names[:] = [outer.get(name, f"{y}/{name}") for name in names]
        return own

    def filled(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
        for node in graph.node:
            if node.op_type == _PLACEHOLDER:
                yield from nodes(int(node.attribute[0].s), node.input[0], node.output[0])
                continue
            for branch in (each.g for each in node.attribute if each.HasField("g")):
                replace(branch)
            yield node

    def replace(graph: onnx.GraphProto) -> None:
        new = onnx.GraphProto(node=filled(graph))
        del graph.node[:]
        graph.node.extend(new.node)

    replace(graph)
    for number, own in enumerate(weights):
        for name, values in own.items():
            graph.initializer.append(numpy_helper.from_array(values, f"block{number}/{name}"))


def _weights(block: TransformerBlock, int8: bool) -> Iterator[tuple[str, np.ndarray]]:
    width = block.merge.units
    depth = width // block.heads
    yield "by_head_shape", np.array([0, 0, 3 * block.heads, depth], "int64")
    yield "token_shape", np.array([0, 0, width], "int64")
    numbers = {"score_scale": depth**-0.5, "root_2": 2**0.5, "one": 1, "half": 0.5}
    yield from ((name, np.array(value, "float32")) for name, value in numbers.items())
    for name, weight in block.folded().items():
        values = weight.numpy()
        if int8 and values.ndim == 2:
            step = np.maximum(np.abs(values).max(axis=0), 1e-30) / _LARGEST_WEIGHT
            values = np.round(values / step).astype("int8")
            yield f"{name}_step", step
        yield name, values
