"""A branch of a whole network, as ONNX's `If`.

tf2onnx takes minutes over a large `tf.cond`, and loses the shapes of the weights in it. So both
sides are converted as one flat graph, and are moved into their branches afterwards.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
from onnx import helper

_CONDITION = "condition"
SIDES = ("then_", "else_")

Side = Callable[[], dict[str, Any]]


def both_sides(condition: Any, then: Side, otherwise: Side) -> dict[str, Any]:
    """In place of `cond`: the outputs that `make_branch` expects."""
    sides = zip(SIDES, (then(), otherwise()), strict=True)
    named = {side + name: values for side, outputs in sides for name, values in outputs.items()}
    return named | {_CONDITION: condition}


def make_branch(graph: onnx.GraphProto) -> None:
    """Replace the outputs of `both_sides` with those of an `If`. The weights stay shared."""
    outputs = {each.name: each for each in graph.output}
    names = [name.removeprefix(SIDES[0]) for name in outputs if name.startswith(SIDES[0])]
    others = [name for name in outputs if not name.startswith(SIDES)]
    always, *own = (
        _needed(graph, wanted) for wanted in (others, *([s + n for n in names] for s in SIDES))
    )
    always |= own[0] & own[1]
    branches: dict[str, Any] = {}
    for side, numbers in zip(SIDES, own, strict=True):
        nodes = [graph.node[at] for at in sorted(numbers - always)]
        nodes += [helper.make_node("Identity", [side + n], [f"{side}/{n}"]) for n in names]
        results = [helper.make_value_info(f"{side}/{n}", outputs[side + n].type) for n in names]
        branches[f"{side}branch"] = helper.make_graph(nodes, side, [], results)
    nodes = [graph.node[at] for at in sorted(always)]
    nodes.append(helper.make_node("If", [_CONDITION], names, **branches))
    results = [outputs[name] for name in others if name != _CONDITION]
    results += [helper.make_value_info(name, outputs[SIDES[0] + name].type) for name in names]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, results, graph.initializer))


def _needed(graph: onnx.GraphProto, outputs: Iterable[str]) -> set[int]:
    """The positions of the nodes that these outputs depend on."""
    wanted, found = set(outputs), set()
    for at in reversed(range(len(graph.node))):
        if wanted.intersection(graph.node[at].output):
            found.add(at)
            wanted.update(_inputs(graph.node[at]))
    return found


def _inputs(node: onnx.NodeProto) -> Iterator[str]:
    """With those that a loop's or a branch's body reads from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)
