"""Computes a product before a loop if every step would compute the same one.

A decoder with attention projects its encoder's whole output again for each token that it writes.
"""

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.graph.reading import attribute, constant_of, kind_of, operand

_PRODUCTS = ("Conv", "Gemm", "MatMul")


def hoist_products(editor: Editor, node: ir.Node) -> None:
    """Only from a loop that surely has a step, so that no call does or refuses more than it did."""
    if kind_of(node) != "Loop" or not _surely_starts(node):
        return
    body = attribute(node, "body")
    for inner in list(body):
        if kind_of(inner) not in _PRODUCTS or inner.outputs[0].is_graph_output():
            continue
        if all(x is None or x.graph is not body or _is_weight(x) for x in inner.inputs):
            editor.move_before(inner, node)


def _surely_starts(loop: ir.Node) -> bool:
    """Its count and its condition are each absent, or a constant above 0."""
    limits = [constant_of(x, at_most=1) for x in (operand(loop, 0), operand(loop, 1)) if x]
    return all(each is not None and each.size == 1 and each.item() > 0 for each in limits)


def _is_weight(value: ir.Value) -> bool:
    return value.is_initializer() and len(value.uses()) == 1 and not value.is_graph_output()
