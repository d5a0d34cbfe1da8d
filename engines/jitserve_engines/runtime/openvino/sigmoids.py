"""Gives OpenVINO back the sigmoids that `accuracy` spelled out for onnxruntime.

OpenVINO's own keeps small values. The formulas pass through infinite and subnormal numbers, which
would fail the checks on everyday inputs, such as the background of a page.
"""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from jitserve_engines.runtime.accuracy.reading import made_by
from jitserve_engines.runtime.accuracy.terms import take_over
from jitserve_engines.runtime.guards import Editor

TAIL_SHOWS = "jitserve.tail_shows"
"""Marks, in `node.meta`, a sigmoid whose smallest values can change an answer."""


def restore_sigmoids(model: ir.Model) -> None:
    editor = Editor("sigmoid")
    for node in list(model.graph):
        if (x := _paddles_operand(node) or _onnxs_operand(node)) is not None:
            take_over(node.outputs[0], editor.op("Sigmoid", [x]))
            editor.insert_after(node)[0].meta[TAIL_SHOWS] = True
    RemoveUnusedNodesPass()(model)


def _paddles_operand(node: ir.Node) -> ir.Value | None:
    """The x of `1 / (exp(-x) + 1)`."""
    total = made_by(node.inputs[0], "Add") if node.op_type == "Reciprocal" else None
    if total is None or not _is_one(total.inputs[1]):
        return None
    return _before(total.inputs[0], "Exp", "Neg")


def _onnxs_operand(node: ir.Node) -> ir.Value | None:
    """The x of `exp(min(x, 0)) / (exp(min(x, 0)) + exp(-max(x, 0)))`."""
    total = made_by(node.inputs[1], "Add") if node.op_type == "Div" else None
    if total is None or total.inputs[0] is not node.inputs[0]:
        return None
    x = _before(total.inputs[0], "Exp", "Neg", "Relu", "Neg")
    return x if x is _before(total.inputs[1], "Exp", "Neg", "Relu") else None


def _before(value: ir.Value | None, *ops: str) -> ir.Value | None:
    """The operand from which `ops`, the last one first, made `value`."""
    for op in ops:
        node = made_by(value, op)
        value = node.inputs[0] if node else None
    return value


def _is_one(value: ir.Value | None) -> bool:
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return tensor is not None and not tensor.shape.rank() and bool(tensor.numpy() == 1)
