"""Writes a GELU that was spelled out, with `erf` or with `tanh`, as one op."""

import math

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.compiler.passes.rewrites.formulas import (
    argument_of,
    is_near,
    plus,
    product_of,
    terms_of,
)
from jitserve_engines.graph.reading import kind_of


def fuse_gelu(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    if kind_of(node) not in ("Mul", "Div"):
        return
    for x, gate in product_of(result).pairs(0.5):
        form = _form(plus(gate, 1), x)
        if form and editor.dtype(x) == ir.DataType.FLOAT and editor.shape(x):
            if editor.opset >= 20:
                editor.replace(result, editor.op("Gelu", x, approximate=form))
            else:
                _keep_whole(editor, result, x)
            return


def _keep_whole(editor: Editor, value: ir.Value | None, x: ir.Value) -> None:
    """The opset has no such op, but back ends fuse the formula if its constants stay in it."""
    if value is not None and value is not x and (node := value.producer()) is not None:
        editor.kept.add(node)
        for operand in node.inputs:
            _keep_whole(editor, operand, x)


def _form(curve: ir.Value | None, x: ir.Value) -> str | None:
    if scaled := argument_of(curve, "Erf"):
        return "none" if product_of(scaled).is_of(math.sqrt(0.5), x) else None
    if (scaled := argument_of(curve, "Tanh")) is None:
        return None
    product = product_of(scaled)
    if len(product.factors) != 1 or not is_near(product.number, math.sqrt(2 / math.pi)):
        return None
    terms = terms_of(product.factors[0])
    is_cubic = any(a is x and product_of(b).is_of(0.044715, x, x, x) for a, b in terms)
    return "tanh" if is_cubic else None
