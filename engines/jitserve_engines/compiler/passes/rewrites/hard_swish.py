"""Writes hard-swish as one op, which onnxruntime then runs inside the convolution before it.

Converters spell it `x * clip(x + 3, 0, 6) / 6` or `x * HardSigmoid(x)`.
"""

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer
from jitserve_engines.compiler.passes.rewrites.formulas import is_near, plus, product_of, scalar_of
from jitserve_engines.graph.reading import attribute, kind_of


def fuse_hard_swish(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    if kind_of(node) not in ("Mul", "Div") or editor.dtype(result) != ir.DataType.FLOAT:
        return
    product = product_of(result)
    found = [x for x, gate in product.pairs(1) if _is_hard_sigmoid(gate, x)]
    found += [x for x, gate in product.pairs(1 / 6) if _is_ramp(gate, x)]
    if not found or not editor.shape(x := found[0]):
        return
    if editor.opset >= 14:
        editor.replace(result, editor.op("HardSwish", x))
    else:
        gate = editor.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        editor.replace(result, editor.op("Mul", x, gate))


def _is_hard_sigmoid(value: ir.Value, x: ir.Value) -> bool:
    node = free_producer(value, "HardSigmoid")
    if node is None or node.inputs[0] is not x:
        return False
    return is_near(attribute(node, "alpha", 0.2), 1 / 6) and attribute(node, "beta", 0.5) == 0.5


def _is_ramp(value: ir.Value, x: ir.Value) -> bool:
    """Whether `value` is clip(x + 3, 0, 6)."""
    if (clip := free_producer(value, "Clip")) is None:
        return False
    bounds = [*map(scalar_of, clip.inputs[1:])] or [attribute(clip, "min"), attribute(clip, "max")]
    return bounds == [0, 6] and plus(clip.inputs[0], 3) is x
