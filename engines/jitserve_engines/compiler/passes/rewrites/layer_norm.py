"""Writes `(x - mean) / sqrt(variance + epsilon)` over the last axis, and its gain, as one op."""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer
from jitserve_engines.compiler.passes.rewrites.affine import Channels, run_after
from jitserve_engines.compiler.passes.rewrites.formulas import (
    argument_of,
    product_of,
    scalar_of,
    terms_of,
)
from jitserve_engines.graph.reading import attribute, constant_of, kind_of, operand


def fuse_layer_norm(editor: Editor, node: ir.Node) -> None:
    if editor.opset < 17 or kind_of(node) != "Div" or not (x := _centred(editor, operand(node, 0))):
        return
    shape, result = editor.shape(x), node.outputs[0]
    if not shape or not shape[-1] or editor.dtype(x) != ir.DataType.FLOAT:
        return
    for variance, constant in terms_of(argument_of(operand(node, 1), "Sqrt")):
        epsilon = scalar_of(constant)
        if epsilon is None or epsilon <= 0 or not _is_variance(editor, variance, x):
            continue
        gain, bias = np.ones(shape[-1]), np.zeros(shape[-1])
        if run := run_after(result, Channels(len(shape), -1, shape[-1])):
            gain, bias, result = run.scale, run.shift, run.result
        arrays = gain.astype("float32"), bias.astype("float32")
        editor.replace(result, editor.op("LayerNormalization", x, *arrays, epsilon=epsilon))
        return


def _is_variance(editor: Editor, value: ir.Value, x: ir.Value) -> bool:
    if (squares := _averaged(editor, value)) is None:
        return False
    return any(
        _centred(editor, a) is _centred(editor, b) is x for a, b in product_of(squares).pairs(1)
    )


def _centred(editor: Editor, value: ir.Value | None) -> ir.Value | None:
    """The x for which `value` is x - mean(x)."""
    if (node := free_producer(value, "Sub")) is None:
        return None
    x = operand(node, 0)
    return x if _averaged(editor, operand(node, 1)) is x else None


def _averaged(editor: Editor, value: ir.Value | None) -> ir.Value | None:
    """The tensor over whose last axis `value` is the mean."""
    node = free_producer(value, "ReduceMean")
    if node is None or not attribute(node, "keepdims", 1):
        return None
    x, given = operand(node, 0), constant_of(operand(node, 1), at_most=1)
    axes = list(attribute(node, "axes", ())) if given is None else given.tolist()
    return x if axes in ([-1], [len(editor.shape(x) or ()) - 1]) else None
