"""Rewrites `x + x * gate` as `x * (gate + 1)`, which passes over the image once and not twice."""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer, sole_user
from jitserve_engines.compiler.passes.rewrites.leftover_scales import as_batch_norm
from jitserve_engines.compiler.passes.rewrites.linear import read_linear
from jitserve_engines.graph.reading import kind_of, operand


def merge_residual_gate(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    if kind_of(node) != "Add" or len(node.inputs) != 2 or editor.dtype(result) != ir.DataType.FLOAT:
        return
    for x, gated in (node.inputs, node.inputs[::-1]):
        product = free_producer(gated, "Mul")
        if product is None or x not in product.inputs or not sole_user(product.outputs[0]):
            continue
        gate = product.inputs[-1 if product.inputs[0] is x else 0]
        if free_producer(
            gate, "HardSigmoid", "Sigmoid"
        ):  # It is never near -1, so nothing cancels.
            editor.replace(result, editor.op("Mul", x, _plus_one(editor, gate)))
            return


def _plus_one(editor: Editor, gate: ir.Value | None) -> ir.Value:
    """After a convolution as a batch norm, which stays in onnxruntime's blocked layout."""
    squashing = free_producer(gate, "HardSigmoid", "Sigmoid")
    conv = read_linear(free_producer(operand(squashing, 0) if squashing else None, "Conv"))
    if gate is None or conv is None:
        return editor.op("Add", gate, np.ones((), "float32"))
    return as_batch_norm(editor, gate, np.ones(conv.outputs), np.ones(conv.outputs))
