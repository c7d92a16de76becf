"""Loading a large frozen graph with one copy of its weights.

An export's weights are constants in its graph. TensorFlow copies a graph many times while it
imports, optimises and runs it, so 87 MB of them took 1.5 GB to load. It does not copy variables.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

_LARGE_GRAPH_BYTES = 32 * 2**20
"""Smaller graphs keep their constants, which oneDNN rearranges only once for all calls."""
_LARGE_CONSTANT_BYTES = 2**17


def load_saved_model(session: Any, folder: Path) -> Any:
    """Load an export into a session, and return its `MetaGraphDef`."""
    file = folder / "saved_model.pb"
    with session.graph.as_default():
        if file.stat().st_size < _LARGE_GRAPH_BYTES:
            return tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        [meta_graph] = SavedModel.FromString(file.read_bytes()).meta_graphs
        weights = _extract_weights(meta_graph.graph_def)
        # Protobuf frees a message's memory only as a whole.
        meta_graph = type(meta_graph).FromString(meta_graph.SerializeToString())
        if saver := tf.compat.v1.train.import_meta_graph(meta_graph):
            saver.restore(session, str(folder / "variables" / "variables"))
        _assign(session, weights)
        return meta_graph


def _extract_weights(graph_def: Any) -> dict[str, np.ndarray]:
    """Make the graph read its large constants from variables, and return their values by name."""
    weights: dict[str, np.ndarray] = {}
    for function in graph_def.library.function:
        renamed = {}
        for node in [node for node in function.node_def if _is_weight(node)]:
            tensor, name = node.attr["value"].tensor, f"frozen_weight_{len(weights)}"
            weights[name] = tf.make_ndarray(tensor)
            handle = function.node_def.add(name=name, op="VarHandleOp")
            handle.attr["dtype"].type = tensor.dtype
            handle.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
            handle.attr["shared_name"].s = name.encode()
            del node.attr["value"]
            node.op = "ReadVariableOp"
            node.input.insert(0, f"{name}:resource:0")
            renamed[f"{node.name}:output:0"] = f"{node.name}:value:0"
        for node in function.node_def:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        function.ret.update({key: renamed.get(name, name) for key, name in function.ret.items()})
    return weights


def _is_weight(node: Any) -> bool:
    if node.op != "Const" or node.attr["dtype"].type != tf.float32.as_datatype_enum:
        return False
    return len(node.attr["value"].tensor.tensor_content) >= _LARGE_CONSTANT_BYTES


def _assign(session: Any, weights: dict[str, np.ndarray]) -> None:
    """Variables belong to their session, so names may repeat in another, and close with it."""
    assignments, feeds = [], {}
    for name, values in weights.items():
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=values.shape, shared_name=name)
        fed = tf.compat.v1.placeholder(tf.float32, values.shape)
        assignments.append(tf.raw_ops.AssignVariableOp(resource=handle, value=fed))
        feeds[fed] = values
    session.run(assignments, feeds)
