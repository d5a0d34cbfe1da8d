"""Keeps OpenVINO from replacing a formula with a kernel that is only nearly the same.

Its fusions cannot be turned off. They match constants within a tolerance, overlook operands that
broadcast, and reorder sums. Each needs certain ops to be neighbours, so an op that changes nothing
is put between them. jitserve's own rewrites have already fused what is exact.
"""

from collections.abc import Iterable

import onnx_ir as ir

from jitserve_engines.backends.openvino.limits import ORDINARY_FLOATS
from jitserve_engines.corrections.editor import Editor

_INSIDE_PATTERNS = {
    *("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"),  # RMS, MVN, NormalizeL2, Softmax
    "Exp",  # Softplus, Swish, Mish
    *("Erf", "Tanh"),  # Gelu
    *("Clip", "Min", "Max"),  # HardSwish, HardSigmoid, Clamp
    "Softmax",  # Attention
    "Pad",  # Padded pools and convolutions
}
_RECURRENT = ("LSTM", "GRU", "RNN")
_SHIFTS = ("Add", "Sub")
_LINEAR = (*_SHIFTS, "Mul", "Div")


def add_barriers(nodes: Iterable[ir.Node]) -> None:
    editor = Editor("barrier")
    for number, node in enumerate(nodes):
        if node.op_type in _RECURRENT:
            _give_own_input(node, number, editor)
        result = node.outputs[0]
        if result.dtype != ir.DataType.FLOAT:
            continue
        if node.op_type in _INSIDE_PATTERNS:
            uses = [use for use in result.uses() if _may_continue(node, use.node)]
        elif node.op_type in _SHIFTS and _has_constant(node):
            # (x - mean) * scale would become x * scale - mean * scale, which cancels digits.
            uses = [u for u in result.uses() if u.node.op_type in _LINEAR and _has_constant(u.node)]
        else:
            continue
        if uses:
            same = editor.op("LeakyRelu", [result], alpha=1.0)
            editor.insert_after(node)
            for user, position in uses:
                user.replace_input_with(position, same)


def _may_continue(node: ir.Node, reader: ir.Node) -> bool:
    """Whether a pattern could hold both. A needless barrier can cost a pass over the tensor."""
    if reader.op_type == "Identity":
        return any(_may_continue(node, each) for each in reader.outputs[0].consumers())
    return node.op_type != "Softmax" or reader.op_type not in ("Max", "ReduceMax")


def _give_own_input(node: ir.Node, number: int, editor: Editor) -> None:
    """OpenVINO reorders a recurrent op's input for its other readers too, and it merges equal ops.

    So clip the input, which is known to be ordinary, to limits that no other op has.
    """
    limit = ORDINARY_FLOATS * (2 + number)
    limits = [editor.constant(sign * limit, ir.DataType.FLOAT) for sign in (-1, 1)]
    assert node.inputs[0] is not None
    node.replace_input_with(0, editor.op("Clip", [node.inputs[0], *limits]))
    editor.insert_before(node)


def _has_constant(node: ir.Node) -> bool:
    return any(ir.convenience.get_const_tensor(v) is not None for v in node.inputs if v)
