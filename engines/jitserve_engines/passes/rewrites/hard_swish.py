"""Writes hard-swish as one op, which onnxruntime then runs inside the convolution before it.

Converters spell it `x * clip(x + 3, 0, 6) / 6` or `x * HardSigmoid(x)`.
"""

import math

import onnx_ir as ir

from jitserve_engines.passes.editor import Editor, made_by
from jitserve_engines.passes.nodes import attribute, constant_of, kind_of


def fuse_hard_swish(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    if kind_of(node) not in ("Mul", "Div") or editor.dtype(result) != ir.DataType.FLOAT:
        return
    x = _gated(result)
    if x is None or editor.shape(x) in (None, ()):  # A constant of shape [1] would add an axis.
        return
    if editor.opset >= 14:
        editor.replace(result, editor.op("HardSwish", x))
    else:
        gate = editor.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        editor.replace(result, editor.op("Mul", x, gate))


def _gated(result: ir.Value) -> ir.Value | None:
    """The value that `result` is the hard-swish of."""
    for x, gate in _pairs(_before_sixth(result), "Mul"):
        if _is_ramp(gate, x):
            return x
    for x, gate in _pairs(result, "Mul"):
        if _is_hard_sigmoid(gate, x) or _is_ramp(_before_sixth(gate), x):
            return x
    return None


def _is_hard_sigmoid(value: ir.Value, x: ir.Value) -> bool:
    node = made_by(value, "HardSigmoid")
    if node is None or node.inputs[0] is not x:
        return False
    return _is_near(attribute(node, "alpha", 0.2), 1 / 6) and attribute(node, "beta", 0.5) == 0.5


def _is_ramp(value: ir.Value | None, x: ir.Value) -> bool:
    """Whether `value` is clip(x + 3, 0, 6)."""
    if (clip := made_by(value, "Clip")) is None:
        return False
    bounds = [*map(_number, clip.inputs[1:])] or [attribute(clip, "min"), attribute(clip, "max")]
    sums = _pairs(clip.inputs[0], "Add")
    return bounds == [0, 6] and any(a is x and _number(b) == 3 for a, b in sums)


def _before_sixth(value: ir.Value) -> ir.Value | None:
    if node := made_by(value, "Div"):
        return node.inputs[0] if _number(node.inputs[-1]) == 6 else None
    return next((a for a, b in _pairs(value, "Mul") if _is_near(_number(b), 1 / 6)), None)


def _pairs(value: ir.Value | None, kind: str) -> list[tuple[ir.Value, ir.Value]]:
    """The operands of the op that makes `value`, in both orders."""
    match node.inputs if (node := made_by(value, kind)) else None:
        case [ir.Value() as a, ir.Value() as b]:
            return [(a, b), (b, a)]
    return []


def _number(value: ir.Value | None) -> float | None:
    array = constant_of(value, at_most=1)
    is_number = array is not None and array.shape in ((), (1,)) and array.dtype.kind == "f"
    return float(array.item()) if array is not None and is_number else None


def _is_near(number: float | None, target: float) -> bool:
    """Paddle writes a sixth as 0.1666667."""
    return number is not None and math.isclose(number, target, rel_tol=3e-7)
