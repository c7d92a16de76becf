"""The network as an ONNX graph, after the steps that fit the images.

Importing this needs the `onnx` extra.
"""

import json
import logging
from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import helper
from tf2onnx import optimizer
from tf2onnx.handler import tf_op

from app.exporting.graph import with_label
from app.exporting.onnx_branches import flat_cond, make_branches
from scaleproof.inference.exports import ModelCard

OPSET = 18  # the first whose Resize antialiases

# tf2onnx copies the whole graph before each optimizer. Its other six shrink none of our graphs.
_OPTIMIZERS = {
    "transposes": optimizer.TransposeOptimizer,
    "constants": optimizer.ConstFoldOptimizer,
    "duplicates": optimizer.MergeDuplicatedNodesOptimizer,
    "reshapes": optimizer.ReshapeOptimizer,
    "identities": optimizer.IdentityOptimizer,
    "pairs": optimizer.BackToBackOptimizer,
}

# It would warn that it cannot infer the shapes of our placeholders.
logging.getLogger("tf2onnx.shape_inference").setLevel(logging.ERROR)

# These follow `pipelines.views.geometry.fit_images`, whose resize tf2onnx cannot convert. Sizes are
# (height, width), and a margin's odd pixel goes last.
_MEASURE = """
    size = Shape <start = 1, end = 3> (images)
    original = Cast <to = 11> (size)
    wanted = Cast <to = 11> (target)
    factors = Div (wanted, original)
"""
_RESIZE = """
    planes = Transpose <perm = [0, 3, 1, 2]> ({source})
    floats = Cast <to = 1> (planes)
    leading = Shape <end = 2> (floats)
    sizes = Concat <axis = 0> (leading, {size})
    smooth = Resize <mode = "cubic", cubic_coeff_a = -0.5, antialias = 1, exclude_outside = 1> (
        floats, "", "", sizes
    )
    clipped = Clip (smooth, black, white)
    rounded = Round (clipped)
    whole = Cast <to = 2> (rounded)
    {result} = Transpose <perm = [0, 2, 3, 1]> (whole)
"""
_CROP = """
    factor = ReduceMax (factors)
    exact = Div (wanted, factor)
    nearest = Round (exact)
    counted = Cast <to = 7> (nearest)
    kept = Max (counted, one)
    margin = Sub (size, kept)
    start = Div (margin, two)
    stop = Add (start, kept)
    centre = Slice (images, start, stop, axes)
"""
_SHRINK = """
    factor = ReduceMin (factors)
    exact = Mul (original, factor)
    nearest = Round (exact)
    counted = Cast <to = 7> (nearest)
    content = Max (counted, one)
"""
# ONNX Runtime 1.32 fails on a Pad that is given `axes` after a Transpose, so this lists them all.
_PAD = """
    margin = Sub (target, content)
    before = Div (margin, two)
    after = Sub (margin, before)
    pads = Concat <axis = 0> (zero, before, zero, zero, after, zero)
    fitted = Pad (resized, pads)
"""
_FITS = {
    "stretch": _RESIZE.format(source="images", size="target", result="fitted"),
    "crop": _MEASURE + _CROP + _RESIZE.format(source="centre", size="target", result="fitted"),
    "pad": _MEASURE
    + _SHRINK
    + _RESIZE.format(source="images", size="content", result="resized")
    + _PAD,
}


@tf_op(["Erfc", "Expm1"])
class _MissingOperations:
    """Exact GELU is written with 1 - erf(x), and CELU with exp(x) - 1. ONNX has neither."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
        one = graph.make_const(tf2onnx.utils.make_name("one"), np.ones((), dtype)).output[0]
        plain = graph.make_node(node.type[:3], node.input).output[0]
        graph.replace_inputs(node, [one, plain] if node.type == "Erfc" else [plain, one])
        node.type = "Sub"


def to_onnx(network: Any, card: ModelCard, metadata: Mapping[str, str]) -> onnx.ModelProto:
    """`network` is a `tf.function` of uint8 images: `fitted` ones, or `images` if it fits them."""

    @tf.function(autograph=False)
    def labelled(images: tf.Tensor) -> dict[str, tf.Tensor]:
        with patch.object(keras.ops, "cond", flat_cond):
            return with_label(network(images), card.class_names, card.detection)

    with patch.object(optimizer, "_optimizers", _OPTIMIZERS):  # `from_function` takes none
        model = tf2onnx.convert.from_function(labelled, network.input_signature, opset=OPSET)[0]
    make_branches(model.graph)
    graph, fitting = model.graph, fitting_graph(card)
    if card.reads_originals:
        del fitting.node[:], fitting.initializer[:]
    # For programs that take outputs by position, `probabilities` is first and `label` last.
    outputs = sorted(graph.output, key=lambda o: (o.name != "probabilities", o.name == "label"))
    for output in outputs:
        output.type.tensor_type.shape.dim[0].dim_param = "batch"
    nodes, constants = [*fitting.node, *graph.node], [*graph.initializer, *fitting.initializer]
    graph.CopyFrom(helper.make_graph(nodes, card.recipe, fitting.input, outputs, constants))
    listed = json.dumps(card.class_names, ensure_ascii=False)
    helper.set_model_props(model, {"class_names": listed, **metadata})
    return model


def fitting_graph(card: ModelCard) -> onnx.GraphProto:
    """From uint8 `images` of any height and width to `fitted`, at the input size."""
    height, width, channels = card.input_shape
    graph = onnx.parser.parse_graph(f"""
        fit (uint8[batch, height, width, {channels}] images)
        => (uint8[batch, {height}, {width}, {channels}] fitted)
        <
            int64[2] target = {{{height}, {width}}}, int64[2] axes = {{1, 2}},
            int64[1] zero = {{0}}, int64 one = {{1}}, int64 two = {{2}},
            float black = {{0}}, float white = {{255}}
        >
        {{ {_FITS[card.fit]} }}
    """)
    used = {name for node in graph.node for name in node.input}
    for unused in [each for each in graph.initializer if each.name not in used]:
        graph.initializer.remove(unused)  # ONNX Runtime would warn of each
    return onnx.compose.add_prefix_graph(graph, "fit/", rename_inputs=False, rename_outputs=False)
