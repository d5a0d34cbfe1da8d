"""Stops a run before an op that would take more from the heap than the run has reserved.

The error names the bytes, so that the engine can reserve them and start again, or refuse the call.
"""

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor, inferred_types
from jitserve_engines.corrections.facts import Operands
from jitserve_engines.corrections.heap import kernels, strings
from jitserve_engines.corrections.heap.amounts import Amount, Amounts
from jitserve_engines.graph.nodes import ORIGIN
from jitserve_engines.graph.reading import all_nodes, kind_of, opset_of, stored_tensor
from jitserve_engines.runtime import heap
from jitserve_engines.runtime.ledger import TRIFLE_BYTES

_OF_GUARDS = ("jitserve.guard.", "jitserve.needs.")  # They look for faults, and so find nothing.
_IN_PARTS = ("matrix_nms", "multiclass_nms")
_OLDEST_OPSET = 8  # With Expand.


def limit(model: ir.Model) -> bool:
    """Change `model` in place. False if no op needs it."""
    nodes = [
        node for node in all_nodes(model.graph) if _is_run_by_calls(node) and not _is_covered(node)
    ]
    has_strings = strings.may_have_any(model.graph, nodes)
    if opset_of(model) < _OLDEST_OPSET or not (has_strings or any(map(kernels.may_need, nodes))):
        return False
    editor = Editor("heap")
    amounts = Amounts(editor, model.graph)
    texts = strings.Texts(amounts)
    with inferred_types(model):
        for node in nodes:
            op = Operands(editor, node, opset_of(model))
            need = amounts.of(0)
            try:
                if (rule := kernels.RULES.get(kind_of(node))) is not None:
                    need += rule(op, amounts)
                if has_strings:
                    need += texts.need(op)
            except LookupError:  # The back end reports a missing operand.
                continue
            if need.most > TRIFLE_BYTES:
                _check(node, need, amounts)
    return amounts.has_hidden_inputs


def _is_run_by_calls(node: ir.Node) -> bool:
    is_varying = any(value and stored_tensor(value) is None for value in node.inputs)
    return is_varying and not (node.name or "").startswith(_OF_GUARDS)


def _is_covered(node: ir.Node) -> bool:
    """These take their scores a part at a time, and hold several tensors for each index that one
    of their kernels lists. So the lists stay within about `COVERED_SHARE`."""
    origin = node.metadata_props.get(ORIGIN, "")
    return origin.startswith(_IN_PARTS) and node.op_type != "NonMaxSuppression"


def _check(node: ir.Node, need: Amount, amounts: Amounts) -> None:
    """As a guard does, but the index that is out of range is the number of bytes."""
    editor, op = amounts.editor, amounts.editor.op
    is_over = op("Greater", [need.value, amounts.hidden(heap.ALLOWANCE, float("inf")).value])
    index = op("Mul", [op("Cast", [each], to=ir.DataType.INT64) for each in (is_over, need.value)])
    zero = op("Gather", [editor.constant([0]), index], heap.EXPECTATION)
    position, carrier = min(
        ((position, value) for position, value in enumerate(node.inputs) if value),
        key=lambda pair: (stored_tensor(pair[1]) is not None, strings.is_text(pair[1])),
    )
    checked = op("Reshape", [carrier, op("Add", [op("Shape", [carrier]), zero])])
    checked.type = carrier.type
    node.replace_input_with(position, checked)
    editor.insert_before(node)
