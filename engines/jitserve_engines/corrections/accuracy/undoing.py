"""Puts plain sigmoids back, for a back end whose own are exact and faster than the formula."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.terms import Term, take_over
from jitserve_engines.graph.reading import all_nodes

# These go into the nodes' names, which outlast a conversion to another opset.
_FIRST, _LAST = "jitserve.sigmoid.first", "jitserve.sigmoid.last"


def mark_sigmoid(x: Term, result: Term) -> Term:
    """`result` is the sigmoid of `x`, which the chain of its first operands leads back to."""
    first = last = _producer(result.value)
    while first.inputs[0] is not x.value:
        first = _producer(first.inputs[0])
    first.name, last.name = f"{_FIRST} {first.name}", f"{_LAST} {last.name}"
    return result


def restore_sigmoids(model: ir.Model) -> None:
    editor = Editor("restored")
    ends = [node for node in all_nodes(model.graph) if _is_marked(node, _LAST)]
    for last in ends:
        first = last
        while not _is_marked(first, _FIRST):
            first = _producer(first.inputs[0])
        assert first.inputs[0] is not None
        take_over(last.outputs[0], editor.op("Sigmoid", [first.inputs[0]]))
        editor.insert_after(last)
    if ends:
        RemoveUnusedNodesPass()(model)


def _is_marked(node: ir.Node, mark: str) -> bool:
    return (node.name or "").startswith(mark)


def _producer(value: ir.Value | None) -> ir.Node:
    node = value.producer() if value else None
    assert node is not None
    return node
