"""Rewrites `x + x * gate` as `x * (gate + 1)`, which passes over the image once and not twice."""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, made_by, sole_user
from jitserve_engines.graph.reading import kind_of


def merge_residual_gate(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    if kind_of(node) != "Add" or len(node.inputs) != 2 or editor.dtype(result) != ir.DataType.FLOAT:
        return
    for x, gated in (node.inputs, node.inputs[::-1]):
        product = made_by(gated, "Mul")
        if product is None or x not in product.inputs or not sole_user(product.outputs[0]):
            continue
        gate = product.inputs[-1 if product.inputs[0] is x else 0]
        if made_by(gate, "HardSigmoid", "Sigmoid"):  # It is never near -1, so nothing cancels.
            raised = editor.op("Add", gate, np.ones((), "float32"))
            editor.replace(result, editor.op("Mul", x, raised))
            return
