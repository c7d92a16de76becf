"""A model's branches, as ONNX's `If`.

tf2onnx takes minutes over a large `tf.cond`, and loses the shapes in it. So both sides are
converted as one flat graph, and are moved into their branches afterwards.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
import tensorflow as tf
from onnx import helper
from tf2onnx.handler import tf_op

_PLACEHOLDER = "Branch"


def flat_cond(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """In place of `keras.ops.cond`: both sides, joined by a placeholder that is never run."""
    sides = then(), otherwise()
    first, second = ([*map(tf.convert_to_tensor, tf.nest.flatten(side))] for side in sides)
    joined = tf.raw_ops.PyFuncStateless(
        input=[condition, *first, *second], token=_PLACEHOLDER, Tout=[x.dtype for x in first]
    )
    shapes = (
        a.shape.most_specific_compatible_shape(b.shape) for a, b in zip(first, second, strict=True)
    )
    return tf.nest.pack_sequence_as(sides[0], [*map(tf.ensure_shape, joined, shapes)])


@tf_op("PyFuncStateless")
class _Placeholder:
    @classmethod
    def version_1(cls, graph: Any, node: Any, **_: Any) -> None:
        node.type, node.domain = _PLACEHOLDER, "scaleproof"


def make_branches(graph: onnx.GraphProto) -> None:
    """Turn each placeholder into an `If` that holds what only one of its sides needs."""
    nodes = list(graph.node)
    for at in [at for at, node in enumerate(nodes) if node.op_type == _PLACEHOLDER]:
        (condition, *results), outputs = nodes[at].input, nodes[at].output
        sides = {"then_branch": results[: len(outputs)], "else_branch": results[len(outputs) :]}
        nodes[at] = helper.make_node("If", [condition], outputs)
        first, second = (_needed(nodes, names) for names in sides.values())
        always = _needed(nodes, (each.name for each in graph.output)) | (first & second)
        for (side, names), own in zip(
            sides.items(), (first - always, second - always), strict=True
        ):
            # A branch cannot return a value of the outer graph.
            copies = [f"{output}/{side}" for output in outputs]
            body = [nodes[number] for number in sorted(own)]
            body += [
                helper.make_node("Identity", [a], [b]) for a, b in zip(names, copies, strict=True)
            ]
            branch = helper.make_graph(
                body, side, [], [*map(helper.make_empty_tensor_value_info, copies)]
            )
            nodes[at].attribute.append(helper.make_attribute(side, branch))
            for number in own:
                nodes[number] = onnx.NodeProto()
    kept = onnx.GraphProto(node=[node for node in nodes if node.op_type])
    del graph.node[:]
    graph.node.extend(kept.node)


def _needed(nodes: list[onnx.NodeProto], outputs: Iterable[str]) -> set[int]:
    """The positions of the nodes that these outputs depend on."""
    wanted, found = set(outputs), set()
    for at in reversed(range(len(nodes))):
        if wanted.intersection(nodes[at].output):
            found.add(at)
            wanted.update(_inputs(nodes[at]))
    return found


def _inputs(node: onnx.NodeProto) -> Iterator[str]:
    """With those that a loop's or a branch's body reads from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)
